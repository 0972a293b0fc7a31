// Converting stored values into an Arrow array of a fixed width. Null slots get zeros.
#include "parquet/read/slots.cuh"

constexpr u64 NANOSECONDS_A_DAY = 86400000000000;
constexpr u32 WIDEST_FOR_A_LANE = 64;

// Loads eight bytes at any alignment. It reads the aligned words around them, so 4 more bytes must
// follow.
__device__ inline u64 eight_bytes(const u8* at) {
  const u32 skipped = reinterpret_cast<u64>(at) % 4;
  const u32* words = reinterpret_cast<const u32*>(at - skipped);
  const u32 middle = words[1];
  return u64(__funnelshift_r(middle, words[2], 8 * skipped)) << 32 | __funnelshift_r(words[0], middle, 8 * skipped);
}

__device__ inline u64 swapped(u64 word) {
  return u64(__byte_perm(word, 0, 0x0123)) << 32 | __byte_perm(word >> 32, 0, 0x0123);
}

struct __align__(16) TwoWords {
  i64 low, high;
};

// Stores an integer, truncated or sign-extended to `width` bytes.
__device__ inline void store_integer(u8* out, u64 slot, u32 width, i64 value) {
  const i64 sign = value >> 63;
  if (width == 8) {
    reinterpret_cast<i64*>(out)[slot] = value;
  } else if (width == 4) {
    reinterpret_cast<i32*>(out)[slot] = value;
  } else if (width == 16) {
    reinterpret_cast<TwoWords*>(out)[slot] = {value, sign};
  } else if (width == 2) {
    reinterpret_cast<i16*>(out)[slot] = value;
  } else if (width == 1) {
    out[slot] = value;
  } else {
    reinterpret_cast<TwoWords*>(out)[2 * slot] = {value, sign};
    reinterpret_cast<TwoWords*>(out)[2 * slot + 1] = {sign, sign};
  }
}

// Fills the slots with integers. `read(value)` returns the integer for a value's number.
template <typename Read>
__device__ inline void write_integers(const Slots& slots, Read read) {
  u8* const out = slots.leaf.out;
  const u32 width = slots.leaf.width;
  slots.for_each([&](Slot slot) {
    if (slot.exists) store_integer(out, slot.place, width, slot.has_value ? read(slot.value) : 0);
  });
}

// Returns the kth lowest word of a big-endian integer in two's complement.
__device__ inline i64 big_endian_word(Span bytes, u32 k) {
  if (bytes.size <= 8 * k) return i8(bytes.data[0]) >> 7;
  const u32 left = bytes.size - 8 * k;
  return left >= 8 ? swapped(eight_bytes(bytes.data + left - 8)) : i64(swapped(eight_bytes(bytes.data))) >> (64 - 8 * left);
}

__device__ inline void write_big_endian(const Slots& slots) {
  u8* const out = slots.leaf.out;
  const u32 width = slots.leaf.width, stored_width = slots.leaf.stored_width;
  slots.for_each([&](Slot slot) {
    if (!slot.exists) return;
    Span bytes = slot.has_value ? slots.span(slot.value, stored_width) : Span{};
    // Bytes that only repeat the sign may come before the number.
    for (; bytes.size > width && i8(bytes.data[0]) == i8(bytes.data[1]) >> 7; --bytes.size) ++bytes.data;
    if (slot.has_value && (!bytes.size || bytes.size > width)) atomicOr(slots.leaf.faults, BAD_LENGTH);
    if (bytes.size <= 8 || width <= 8) return store_integer(out, slot.place, width, bytes.size ? big_endian_word(bytes, 0) : 0);
    for (u32 k = 0; k < width / 8; k += 2) {
      *reinterpret_cast<TwoWords*>(out + slot.place * width + 8 * k) = {big_endian_word(bytes, k), big_endian_word(bytes, k + 1)};
    }
  });
}

__device__ inline void write_bytes(const Slots& slots) {
  const u32 width = slots.leaf.width;
  slots.for_each([&](Slot slot) {
    const u8* source = slot.has_value ? slots.source.data + u64(slot.value) * width : nullptr;
    u8* target = slots.leaf.out + slot.place * width;
    if (width > WIDEST_FOR_A_LANE) {
      const u32 count = __popc(__ballot_sync(WHOLE_WARP, slot.exists));
      target -= u64(this_lane()) * width;
      for (u32 lane = 0; lane < count; ++lane, target += width) {
        const u8* theirs = shuffle_address(source, lane);
        if (theirs) copy_together(target, theirs, width, this_lane(), WARP);
        for (u32 k = this_lane(); !theirs && k < width; k += WARP) target[k] = 0;
      }
    } else if (slot.exists && width % 8 == 0) {
      for (u32 k = 0; k < width; k += 8) *reinterpret_cast<u64*>(target + k) = source ? eight_bytes(source + k) : 0;
    } else if (slot.exists) {
      for (u32 k = 0; k < width; ++k) target[k] = source ? source[k] : 0;
    }
  });
}

// The bitmap is clear at first, since tiles share its words.
__device__ inline void write_bools(const Slots& slots) {
  slots.for_each([&](Slot slot) {
    const bool is_true = slot.has_value && (slots.keys ? slot.value : bit_at(slots.source.data, slot.value));
    const u32 bits = __ballot_sync(WHOLE_WARP, is_true);
    if (this_lane() != 0) return;
    for_words(reinterpret_cast<u32*>(slots.leaf.out), slot.place, bits, [](u32* word, u32 set) { atomicOr(word, set); });
  });
}

extern "C" __global__ void __launch_bounds__(BLOCK) write_fixed(Wave wave, u32 count) {
  __shared__ u32 keys[WARPS][TILE];
  if (warp_in_grid() >= count) return;
  Slots slots(wave, warp_in_grid());
  const u32 conversion = slots.leaf.conversion, stored_width = slots.leaf.stored_width;
  if (!slots.is_sound() || conversion == NO_VALUES) return;
  slots.expand(wave, keys[warp_in_block()]);
  const u8* const data = slots.source.data;
  const u64 scale = slots.leaf.scale;
  if (conversion == INTEGER && stored_width == 8) {
    write_integers(slots, [&](u64 v) { return i64(eight_bytes(data + 8 * v)); });
  } else if (conversion == INTEGER) {
    write_integers(slots, [&](u64 v) { return i32(four_bytes(data + stored_width * v)) * i64(scale); });
  } else if (conversion == INT96) {
    // `scale` is the nanoseconds in a unit. Spark's far dates have a negative day and a negative
    // time, and come right by wrapping around as they did when they were written.
    write_integers(slots, [&](u64 v) {
      const i64 day = i32(four_bytes(data + 12 * v + 8));
      const u64 time = eight_bytes(data + 12 * v), units = day <= 0 ? i64(time) / i64(scale) : time / scale;
      return i64((day - JULIAN_DAY_OF_1970) * (NANOSECONDS_A_DAY / scale) + units);
    });
  } else if (conversion == CODES) {
    const u64 first_code = wave.pages[slots.page.dictionary].first_entry + scale;
    write_integers(slots, [&](u64 v) { return i64(first_code + v); });
  } else if (conversion == BIG_ENDIAN_INTEGER) {
    write_big_endian(slots);
  } else if (conversion == FIXED_BYTES) {
    write_bytes(slots);
  } else {
    write_bools(slots);
  }
}
