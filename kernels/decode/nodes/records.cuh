// A dictionary of strings, laid out so that a row needs few instructions to copy its value.
//
// A value's record is a head of two words, which has its length and its first seven bytes, and then
// the words of its text from the second on, padded with zeros. A group of records has all its heads
// first and then its text word by word, so the cache holds only the words that short strings use.
#pragma once
#include "decode/item.cuh"

struct Record {
  static constexpr u32 HEAD_BYTES = 7, HEAD_WORDS = 2;
  // The last word stays zero, because text that is moved by up to three bytes reaches into it.
  static constexpr u32 MAX_BYTES = 4 * (RECORD_WORDS - HEAD_WORDS);
  // The head's top byte is a tag, with the length above two flags. ABSENT is for a value that is
  // too long or damaged, whose rows must ask the dictionary itself.
  static constexpr u32 IS_NULL = 1, ABSENT = 2, LENGTH_SHIFT = 3;

  u64 head;

  __device__ static const u32* group(const u32* records, u32 number) {
    return records + number / RECORD_GROUP * (RECORD_GROUP * RECORD_WORDS);
  }

  __device__ static Record at(const u32* records, u32 number) {
    return {load(reinterpret_cast<const u64*>(group(records, number)) + number % RECORD_GROUP)};
  }

  // The text's second word. The later ones follow RECORD_GROUP apart.
  __device__ static const u32* rest(const u32* records, u32 number) {
    return group(records, number) + (HEAD_WORDS * RECORD_GROUP + number % RECORD_GROUP);
  }

  __device__ u32 tag() const { return head >> 56; }
  __device__ u32 length() const { return head >> (56 + LENGTH_SHIFT); }
  __device__ u32 first_word() const { return head; }
  __device__ u32 next_three_bytes() const { return u32(head >> 32) % (1 << 24); }
};

template <typename T, typename Values>
struct Records {
  i64 length;
  Values values;

  __device__ Item<u32> get(u32 i, Faults&) const {
    const u32 plane = i / RECORD_GROUP % RECORD_WORDS;
    const bool is_head = plane < Record::HEAD_WORDS;
    const u32 member = (is_head ? i / Record::HEAD_WORDS : i) % RECORD_GROUP;
    const u32 number = i / (RECORD_GROUP * RECORD_WORDS) * RECORD_GROUP + member;
    const u32 first = 4 * (is_head ? i % Record::HEAD_WORDS : plane - 1);
    const bool has_tag = is_head && first;
    Faults of_value = 0;  // a value that no row uses is no fault
    const Item<Span> item = number < u32(values.length) ? values.get(number, of_value) : Item<Span>{};
    const bool is_absent = number == u32(values.length) || of_value || (item.valid && item.value.length > Record::MAX_BYTES);
    const u32 size = item.valid && !is_absent ? item.value.length : 0;
    const u32 tag = is_absent ? Record::ABSENT : item.valid ? size << Record::LENGTH_SHIFT : Record::IS_NULL;
    const u32 end = least(size, has_tag ? Record::HEAD_BYTES : first + 4);
    u32 bits = has_tag ? tag << 24 : 0;
#pragma unroll 1
    for (u32 k = first; k < end; ++k) bits |= u32(load(reinterpret_cast<const u8*>(item.value.address) + k)) << k % 4 * 8;
    return {bits, true};
  }
};

template <typename T, bool MAY_BE_NULL, typename Strings>
struct WithRecords {
  static constexpr bool HAS_NULLS = MAY_BE_NULL;

  i64 length;
  const u32* records;
  i64 stretches_per_block;
  // What the second pass has in shared memory: room for so many bytes of text, and then perhaps the heads.
  i64 text_room, stages_heads;
  Strings strings;

  __device__ u32 value_count() const { return strings.values.length; }
  __device__ u32 record_count() const { return value_count() + 2; }

  // Of the row's record.
  __device__ u32 number(u32 i, Faults& faults) const {
    const auto code = strings.codes.get(i, faults);
    const u32 known = code.value < value_count() ? code.value : value_count();
    return code.valid ? known : value_count() + 1;
  }

  __device__ Item<Span> get(u32 i, Faults& faults) const { return strings.get(i, faults); }
};
