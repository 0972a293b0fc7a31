// Values that are stored as several integers.
#pragma once
#include "decode/item.cuh"

// high * 2^64 + low
template <typename T, typename High, typename Low>
struct DecimalParts {
  i64 length;
  High high;
  Low low;

  __device__ Item<T> get(u32 i, Faults& faults) const {
    Item<T> item = high.get(i, faults);
    for (u32 k = sizeof(T) / 8 - 1; k > 0; --k) item.value.words[k] = item.value.words[k - 1];
    item.value.words[0] = low.get(i, faults).value;
    return item;
  }
};

template <typename T, typename Days, typename Seconds, typename Ticks>
struct DateTimeParts {
  i64 length;
  u64 ticks_per_second;
  Days days;
  Seconds seconds;
  Ticks ticks;

  __device__ Item<u64> get(u32 i, Faults& faults) const {
    const Item<u64> day = days.get(i, faults);
    const u64 second = day.value * 86400 + seconds.get(i, faults).value;
    return {second * ticks_per_second + ticks.get(i, faults).value, day.valid};
  }
};
