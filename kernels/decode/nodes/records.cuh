// A dictionary of strings, laid out so that a row needs few instructions to copy its value.
//
// A value's record is a head of 8 bytes, which has its length and its first seven bytes, and then
// its text from the second word on, in pieces of 16 bytes that are padded with zeros. All heads
// come first, then all first pieces, and so on, so the cache holds only the pieces that are in use.
#pragma once
#include "decode/nodes/selecting.cuh"

struct Record {
  static constexpr u32 HEAD_BYTES = 7, HEAD_WORDS = 2, PIECE_WORDS = 4;
  // The head's top byte is a tag, with the length above two flags. ABSENT is for a value that is
  // too long or damaged, whose rows must ask the dictionary itself.
  static constexpr u32 IS_NULL = 1, ABSENT = 2, LENGTH_SHIFT = 2, MAX_BYTES = 0xFF >> LENGTH_SHIFT;
  static_assert(MAX_BYTES <= 4 * (1 + RECORD_WORDS - HEAD_WORDS));

  u64 head;

  // There are two more records than values, for bad codes and for nulls. The count is made even to
  // keep the pieces aligned.
  __device__ static u32 count_for(u32 values) { return (values + 3) / 2 * 2; }

  __device__ u32 tag() const { return head >> 56; }
  __device__ u32 length() const { return head >> (56 + LENGTH_SHIFT); }
  __device__ u32 first_word() const { return head; }
  __device__ u32 next_three_bytes() const { return u32(head >> 32) % (1 << 24); }
};

template <typename T, bool HAS_VALUES, typename Values>
struct Records {
  i64 length;
  Values values;

  __device__ Item<u32> get(u32 i, Faults&) const {
    const u32 known = values.length, count = Record::count_for(known);
    const bool is_head = i < Record::HEAD_WORDS * count, has_tag = is_head && i % Record::HEAD_WORDS;
    const u32 piece = (i - Record::HEAD_WORDS * count) / Record::PIECE_WORDS;
    const u32 number = is_head ? i / Record::HEAD_WORDS : piece % count;
    const u32 first = 4 * (is_head ? has_tag : 1 + piece / count * Record::PIECE_WORDS + i % Record::PIECE_WORDS);
    Faults of_value = 0;  // a value that no row uses is no fault
    const Item<Span> item = pick<HAS_VALUES>(values, number, number < known, of_value);
    const bool is_absent = number == known || of_value || (item.valid && item.value.length > Record::MAX_BYTES);
    const u32 size = item.valid && !is_absent ? item.value.length : 0;
    const u32 tag = is_absent ? Record::ABSENT : item.valid ? size << Record::LENGTH_SHIFT : Record::IS_NULL;
    const u32 end = has_tag ? least(size, Record::HEAD_BYTES) : size;
    const u8* const bytes = reinterpret_cast<const u8*>(item.value.address + first);
    u32 bits = has_tag ? tag << 24 : 0;
#pragma unroll
    for (u32 k = 0; k < 4; ++k) bits |= (first + k < end ? u32(load(bytes + k)) : 0) << 8 * k;
    return {bits, true};
  }
};

template <typename T, bool MAY_BE_NULL, typename Strings>
struct WithRecords {
  static constexpr bool HAS_NULLS = MAY_BE_NULL;

  i64 length;
  const u64* heads;
  // A block of the first pass sums this many stretches, and notes for each the bytes of those
  // before it.
  i64 stretches_per_sum;
  u64* bytes_before;
  i64 text_room;  // the bytes of shared memory for text in the second pass
  Strings strings;

  __device__ u32 value_count() const { return strings.values.length; }
  __device__ u32 record_count() const { return Record::count_for(value_count()); }
  __device__ Record record(u32 number) const { return {load(heads + number)}; }

  // The records' first pieces. Their later ones follow `record_count` apart.
  __device__ const uint4* pieces() const { return reinterpret_cast<const uint4*>(heads + record_count()); }

  // The number of a code's record.
  template <typename Code>
  __device__ u32 number(Item<Code> code) const {
    const u32 known = code.value < value_count() ? code.value : value_count();
    return code.valid ? known : value_count() + 1;
  }

  __device__ Item<Span> get(u32 i, Faults& faults) const { return strings.get(i, faults); }
};
