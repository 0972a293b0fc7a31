// Folding the values of each row's frame, in time that does not depend on the frame's width.
//
// A partition is cut into *segments* as wide as a frame. Any frame is then the end of one segment,
// the beginning of the next, or both (van Herk's method), so nothing is ever subtracted.
//
// 1. `summarise` folds each CHUNK of positions, as far as they are in the segment of its last.
// 2. `combine` and `spread` scan those summaries, so that each reaches back to its segment's start.
// 3. `fold_frames` joins such a summary with the few positions between it and the frame's end.
//
// The first two are run backward too, for the ends of segments. Every fold is associative and
// commutative to the last bit, and no thread waits for another.
#include "compute/aggregate/sums.cuh"
#include "compute/windows/layout.cuh"

// In each fold, `values` are in the sorted order and a state of zeros is that of no rows.
struct Count {
  using State = u32;
  View values;

  __device__ State at(u32 p) const { return values.is_valid(p); }
  __device__ void merge(State& into, State other) const { into += other; }
  __device__ void write(State state, u32 row, u64, i64* out) const { out[row] = state; }
};

struct Extreme {
  using State = u32;  // a position plus 1
  View values;
  int direction;
  const u32* order;

  __device__ State at(u32 p) const { return values.is_valid(p) ? p + 1 : 0; }

  __device__ void merge(State& into, State other) const {
    if (!other) return;
    const int found = into ? values.order(other - 1, values, into - 1) : direction;
    if (found ? found == direction : other < into) into = other;
  }

  __device__ void write(State state, u32 row, u64, i64* out) const { out[row] = state ? i64(order[state - 1]) : NO_ROW; }
};

// The digits of aggregate/state.py, so a frame's sum has the bits that a group of its rows would.
struct Sum {
  struct State {
    i64 digits[DIGITS];
    u32 count;
    u16 top, flags;

    // Digits move one place at a time, because an index that varies would keep them out of registers.
    __device__ void lift(u16 to) {
      for (int rise = least<int>(to - top, DIGITS); count && rise > 0; --rise) {
#pragma unroll
        for (int j = 0; j < DIGITS; ++j) digits[j] = j + 1 < DIGITS ? digits[j + 1] : 0;
      }
      top = greatest(top, to);
    }
  };

  View values;
  u32 what;

  __device__ State at(u32 p) const {
    const Term<DIGITS> term(values, what, p);
    State state{{}, u32(term.count), u16(term.top), u16(term.flags)};
#pragma unroll
    for (int j = 0; j < DIGITS; ++j) state.digits[j] = term.digits[j];
    return state;
  }

  __device__ void merge(State& into, State other) const {
    into.lift(other.top);
    other.lift(into.top);
#pragma unroll
    for (int j = 0; j < DIGITS; ++j) into.digits[j] += other.digits[j];
    into.count += other.count;
    into.flags |= other.flags;
  }

  __device__ void write(const State& state, u32, u64 place, i64* out) const {
    i64* words = out + place * WORDS;
    words[COUNT] = state.count;
    words[TOP] = state.top;
    words[FLAGS] = state.flags;
#pragma unroll
    for (int j = 0; j < DIGITS; ++j) words[FIRST_DIGIT + j] = state.digits[j];
  }
};

template <typename Fold>
struct Summary {
  typename Fold::State state;
  u32 is_cut;  // its segment does not go on into the summary before it

  __device__ void append(const Fold& fold, const Summary& next) {
    if (next.is_cut) {
      *this = next;
    } else {
      fold.merge(state, next.state);
    }
  }
};

static_assert(sizeof(Summary<Sum>) == SUM_SUMMARY_BYTES, "");
static_assert(sizeof(Summary<Count>) == OTHER_SUMMARY_BYTES && sizeof(Summary<Extreme>) == OTHER_SUMMARY_BYTES, "");

// The first argument of every kernel here: the values, how to fold them, and the window.
struct Subject {
  View values;
  u64 what;
  Window window;

  template <typename Work>
  __device__ void with_fold(Work work) const {
    if (what == FOLD_COUNT) {
      work(Count{values});
    } else if (what == FOLD_LEAST || what == FOLD_GREATEST) {
      work(Extreme{values, what == FOLD_LEAST ? -1 : 1, window.order});
    } else {
      work(Sum{values, u32(what == FOLD_FLOAT ? ADD_FLOAT : ADD_EXACT)});
    }
  }

  __device__ u32 chunks() const { return (window.rows + CHUNK - 1) / CHUNK; }

  __device__ Span segment(u32 p) const {
    if (window.has_peers && window.start == window.end) return window.peers.around(p, window.rows);
    const Span whole = window.partition(p);
    const u32 width = least<i64>(window.end - window.start + 1, window.rows);
    const u32 start = p - (p - whole.start) % width;
    return {start, least(start + width, whole.stop)};
  }
};

template <typename Fold>
__device__ inline void fold_span(const Fold& fold, typename Fold::State& state, u32 start, u32 stop) {
#pragma unroll 1
  for (u32 p = start; p < stop; ++p) fold.merge(state, fold.at(p));
}

template <typename Fold>
__device__ inline Summary<Fold>* summaries_of(const Fold&, void* memory) { return static_cast<Summary<Fold>*>(memory); }

// Backward summaries are stored from the last chunk to the first, so one scan serves both ways.
extern "C" __global__ void summarise(Subject subject, u32 is_backward, void* summaries) {
  const u64 chunk = global_thread();
  if (chunk >= subject.chunks()) return;
  const u32 start = chunk * CHUNK, stop = least<u64>(start + CHUNK, subject.window.rows);
  const Span segment = subject.segment(is_backward ? start : stop - 1);
  subject.with_fold([&](auto fold) {
    Summary<decltype(fold)> summary{{}, is_backward ? segment.stop <= stop : segment.start >= start};
    fold_span(fold, summary.state, greatest(start, segment.start), least(stop, segment.stop));
    summaries_of(fold, summaries)[is_backward ? subject.chunks() - 1 - chunk : chunk] = summary;
  });
}

extern "C" __global__ void combine(Subject subject, void* summaries, u64 count, void* upper) {
  const u64 start = global_thread() * CHUNK, stop = least<u64>(start + CHUNK, count);
  if (start >= count) return;
  subject.with_fold([&](auto fold) {
    Summary<decltype(fold)> total{};
#pragma unroll 1
    for (u64 k = start; k < stop; ++k) total.append(fold, summaries_of(fold, summaries)[k]);
    summaries_of(fold, upper)[global_thread()] = total;
  });
}

// `upper` has been scanned already. The first thread does not read it.
extern "C" __global__ void spread(Subject subject, void* summaries, u64 count, void* upper) {
  const u64 start = global_thread() * CHUNK, stop = least<u64>(start + CHUNK, count);
  if (start >= count) return;
  subject.with_fold([&](auto fold) {
    Summary<decltype(fold)> total{};
    if (start) total = summaries_of(fold, upper)[global_thread() - 1];
#pragma unroll 1
    for (u64 k = start; k < stop; ++k) {
      total.append(fold, summaries_of(fold, summaries)[k]);
      summaries_of(fold, summaries)[k] = total;
    }
  });
}

// Folds the frames of `count` positions from `first`. Summaries that no frame needs may be missing.
extern "C" __global__ void fold_frames(Subject subject, void* forward, void* backward, u64 first, u64 count, i64* out) {
  if (global_thread() >= count) return;
  const u32 p = first + global_thread();
  const Span frame = subject.window.frame(p);
  // The frame is `head`, which ends a segment, and then `tail`, which starts one. Either may be empty.
  Span head = frame, tail{frame.stop, frame.stop};
  const bool is_wide = frame.stop > frame.start + NARROW;
  if (is_wide && forward) {
    const u32 cut = subject.segment(frame.stop - 1).start;
    if (cut >= frame.start) head.stop = tail.start = cut;
  }
  subject.with_fold([&](auto fold) {
    typename decltype(fold)::State state{};
    const u32 after = head.start / CHUNK + 1, last = (tail.stop - 1) / CHUNK;
    if (is_wide && after * CHUNK < head.stop) {
      fold.merge(state, summaries_of(fold, backward)[subject.chunks() - 1 - after].state);
      head.stop = after * CHUNK;
    }
    if (is_wide && tail.start < last * CHUNK) {
      fold.merge(state, summaries_of(fold, forward)[last - 1].state);
      tail.start = last * CHUNK;
    }
    fold_span(fold, state, head.start, head.stop);
    fold_span(fold, state, tail.start, tail.stop);
    fold.write(state, subject.window.order[p], global_thread(), out);
  });
}
