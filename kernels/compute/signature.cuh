// Reports the types of the parameters of a user's kernel. It is placed before their source, so that
// their macros cannot affect it.
namespace tailrace_signature {

// These are NumPy's letters for kinds of type, with ? for anything else.
template <typename T> constexpr int kind = '?';
template <> constexpr int kind<bool> = 'b';
template <> constexpr int kind<float> = 'f';
template <> constexpr int kind<double> = 'f';
template <> constexpr int kind<char> = char(-1) < 0 ? 'i' : 'u';
#define TAILRACE_INTEGERS(T)                      \
  template <> constexpr int kind<signed T> = 'i'; \
  template <> constexpr int kind<unsigned T> = 'u';
TAILRACE_INTEGERS(char)
TAILRACE_INTEGERS(short)
TAILRACE_INTEGERS(int)
TAILRACE_INTEGERS(long)
TAILRACE_INTEGERS(long long)

template <typename T> constexpr int size = sizeof(T);
template <> constexpr int size<void> = 0;

// A vector type's elements are known by its member x.
template <typename T, typename = void> struct Element { using Type = T; };
template <typename T> struct Element<T, decltype(void(T::x))> { using Type = decltype(T::x); };

enum { BY_VALUE, TO_READ, TO_WRITE };
template <int PASSING, typename T> struct Parameter {
  static constexpr int passing = PASSING, its_kind = kind<typename Element<T>::Type>;
  static constexpr int its_size = size<typename Element<T>::Type>, whole = size<T>;
};
template <typename T> struct Of : Parameter<BY_VALUE, T> {};
template <typename T> struct Of<T*> : Parameter<TO_WRITE, T> {};
template <typename T> struct Of<const T*> : Parameter<TO_READ, T> {};
template <typename T> struct Of<T* __restrict__> : Of<T*> {};

template <typename Function> struct TailraceSignature;
template <typename... P> struct TailraceSignature<void(P...)> {
  // Writes the number of parameters, then how each is passed, each element's kind and size, and
  // each whole size.
  static __device__ void tailrace_write(int* out, int room) {
    const int words[] = {sizeof...(P), Of<P>::passing..., Of<P>::its_kind...,
                         Of<P>::its_size..., Of<P>::whole...};
    for (int k = 0; k < room && k < int(sizeof words / sizeof *words); ++k) out[k] = words[k];
  }
};

}  // namespace tailrace_signature
