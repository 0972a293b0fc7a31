// Dates and times as text, by the steps of a format.
#pragma once
#include "compute/expressions/operations/scratch.cuh"
#include "compute/expressions/operations/time_calendar.cuh"
#include "compute/view.cuh"

namespace calendar {

// Appends bytes to `out`. If that is null, it only counts them.
struct Writer {
  u8* out;
  u32 length;

  __device__ void byte(u8 c) {
    if (out) out[length] = c;
    ++length;
  }

  __device__ void word(const char* text, u32 most) {
    for (u32 k = 0; k < most && text[k] != ' '; ++k) byte(text[k]);
  }

  // A negative number is not padded.
  __device__ void number(i64 x, u32 width) {
    if (x < 0) byte('-');
    u64 rest = magnitude(x);
    u32 digits = 1;
    for (u64 power = 10; power <= rest; power *= 10) ++digits;
    if (x >= 0) digits = greatest(digits, width);
    for (u32 k = digits; out && k--; rest /= 10) out[length + k] = '0' + rest % 10;
    length += digits;
  }
};

__device__ __noinline__ u32 write_steps(u8* out, i64 days, i64 nanos, Text format) {
  const FormatStep* steps = reinterpret_cast<const FormatStep*>(format.data);
  const i64 its_year = year(days), its_month = month(days), its_day = day(days);
  const u32 seconds = nanos / 1000000000, fraction = nanos % 1000000000, hour = seconds / 3600;
  Writer writer{out, 0};
  for (u32 k = 0; k < format.length / sizeof(FormatStep); ++k) {
    u32 width = steps[k].width;
    i64 x = 0;
    // A case that has written its field goes on to the next step. The others give a number.
    switch (steps[k].letter) {
      case 0: writer.byte(width); continue;
      case 'A': writer.word(day_name(dow(days)), width); continue;
      case 'B': writer.word(month_name(its_month), width); continue;
      case 'p': writer.word(hour < 12 ? "AM" : "PM", 2); continue;
      case 'e':
        if (its_year > 0) continue;
        writer.byte(' ');
        writer.word("(BC)", 4);
        continue;
      case 'F':
        if (!fraction) continue;
        writer.byte('.');
        for (x = fraction, width = 9; x % 10 == 0; x /= 10) --width;
        break;
      case 'f': x = width == 3 ? fraction / 1000000 : width == 6 ? fraction / 1000 : fraction; break;
      case 'Y': x = its_year; break;
      case 'E': x = year_of_era(days); break;
      case 'y': x = magnitude(its_year) % 100; break;
      case 'G': x = isoyear(days); break;
      case 'm': x = its_month; break;
      case 'd': x = its_day; break;
      case 'j': x = doy(days); break;
      case 'U': x = (doy(days) + 6 - dow(days)) / 7; break;
      case 'W': x = (doy(days) + 7 - isodow(days)) / 7; break;
      case 'V': x = week(days); break;
      case 'w': x = dow(days); break;
      case 'u': x = isodow(days); break;
      case 'H': x = hour; break;
      case 'I': x = (hour + 11) % 12 + 1; break;
      case 'M': x = seconds / 60 % 60; break;
      case 'S': x = seconds % 60; break;
    }
    writer.number(x, width);
  }
  return writer.length;
}

// `nanos` count from the start of the day.
__device__ inline Text write_time(i64 days, i64 nanos, Text format, const Scratch& scratch, bool& bad) {
  const u32 length = write_steps(nullptr, days, nanos, format);
  u8* out = scratch.take(length, bad);
  if (!bad) write_steps(out, days, nanos, format);
  return {out, length};
}

}  // namespace calendar
