// A dictionary of strings, laid out so that a row needs few instructions to copy its value.
//
// A value's record is a head, and then its text in words that are padded with zeros. The head has the
// length in its top byte and the first bytes of the text below. Records are interleaved word by word,
// so the cache holds only the words that short strings use, and a small dictionary's heads share a line.
#pragma once
#include "decode/item.cuh"

struct Record {
  static constexpr u32 HEAD_BYTES = 3;
  // The last word stays zero, because text that is moved by up to three bytes reaches into it.
  static constexpr u32 MAX_BYTES = 4 * (RECORD_WORDS - 2);
  // No string has this head, since an empty one has no first byte.
  static constexpr u32 OF_NULL = 1;
  // The head of a value that is too long or damaged. Its rows must ask the dictionary itself.
  static constexpr u32 ABSENT = 1u << 31;

  u32 place, head;  // `place` counts the words of the dictionary's records before the head

  __device__ static Record at(const u32* records, u32 number) {
    const u32 place = number + number / RECORD_GROUP * RECORD_GROUP * (RECORD_WORDS - 1);
    return {place, load(records + place)};
  }

  __device__ u32 length() const { return head >> 24; }
  // The words of the text are RECORD_GROUP apart.
  __device__ const u32* text(const u32* records) const { return records + (place + RECORD_GROUP); }
};

template <typename T, typename Values>
struct Records {
  i64 length;
  Values values;

  __device__ Item<u32> get(u32 i, Faults&) const {
    const u32 number = i / (RECORD_GROUP * RECORD_WORDS) * RECORD_GROUP + i % RECORD_GROUP;
    const u32 word = i / RECORD_GROUP % RECORD_WORDS;
    if (number == u32(values.length)) return {word ? 0 : Record::ABSENT, true};
    Faults of_value = 0;  // a value that no row uses is no fault
    const Item<Span> item = number < u32(values.length) ? values.get(number, of_value) : Item<Span>{};
    if (of_value || (item.valid && item.value.length > Record::MAX_BYTES)) return {word ? 0 : Record::ABSENT, true};
    if (!item.valid) return {word ? 0 : Record::OF_NULL, true};
    const u32 size = item.value.length, first = word ? 4 * (word - 1) : 0;
    const u32 end = least(size, word ? first + 4 : Record::HEAD_BYTES);
    u32 bits = word ? 0 : size << 24;
#pragma unroll 1
    for (u32 k = first; k < end; ++k)
      bits |= u32(load(reinterpret_cast<const u8*>(item.value.address) + k)) << k % 4 * 8;
    return {bits, true};
  }
};

template <typename T, typename Strings>
struct WithRecords {
  i64 length;
  const u32* records;
  Strings strings;

  __device__ u32 value_count() const { return strings.values.length; }

  __device__ Record record(u32 i, Faults& faults) const {
    const auto code = strings.codes.get(i, faults);
    const u32 number = code.value < value_count() ? code.value : value_count();
    return Record::at(records, code.valid ? number : value_count() + 1);
  }

  __device__ Item<Span> get(u32 i, Faults& faults) const { return strings.get(i, faults); }
};
