// The Gregorian calendar, extended to all years. `days` count from 1970-01-01, and `months` from
// January of the year 0. time_calendar.py has the same functions for the host.
#pragma once
#include "compute/wide.cuh"

namespace calendar {

constexpr i64 DAYS_IN_400_YEARS = 146097;
constexpr i64 MARCH_OF_YEAR_0 = -719468;
constexpr i64 SECONDS_IN_DAY = 86400;

// `divisor` is positive.
__device__ inline i64 floor_div(i64 x, i64 divisor) { return x / divisor - (x % divisor < 0); }
__device__ inline i64 floor_mod(i64 x, i64 divisor) { return x % divisor + (x % divisor < 0 ? divisor : 0); }

// Years are taken to start in March, which puts a leap day at the end of its year.
__device__ inline i64 months(i64 days) {
  const i64 cycle = floor_div(days - MARCH_OF_YEAR_0, DAYS_IN_400_YEARS);
  const u32 quarter_days = 4 * u32(days - MARCH_OF_YEAR_0 - cycle * DAYS_IN_400_YEARS) + 3;
  const u32 century = quarter_days / DAYS_IN_400_YEARS, in_century = quarter_days % DAYS_IN_400_YEARS | 3;
  const u32 year = 100 * century + in_century / 1461, in_year = in_century % 1461 / 4;
  return 4800 * cycle + (12 * year + (5 * in_year + 2) / 153 + 2);
}

__device__ inline i64 month_start(i64 months) {
  const i64 cycle = floor_div(months - 2, 4800);
  const u32 in_cycle = u32(months - 2 - 4800 * cycle), year = in_cycle / 12;
  return MARCH_OF_YEAR_0 + cycle * DAYS_IN_400_YEARS + (365 * year + year / 4 - year / 100 + (153 * (in_cycle % 12) + 2) / 5);
}

__device__ inline i64 year(i64 days) { return floor_div(months(days), 12); }
__device__ inline i64 month(i64 days) { return floor_mod(months(days), 12) + 1; }
__device__ inline i64 quarter(i64 days) { return (month(days) + 2) / 3; }
__device__ inline i64 day(i64 days) { return days - month_start(months(days)) + 1; }
__device__ inline i64 doy(i64 days) { return days - month_start(12 * year(days)) + 1; }
__device__ inline i64 dow(i64 days) { return floor_mod(days + 4, 7); }
__device__ inline i64 isodow(i64 days) { return floor_mod(days + 3, 7) + 1; }
__device__ inline i64 monday(i64 days) { return days - isodow(days) + 1; }
__device__ inline i64 last_day(i64 days) { return month_start(months(days) + 1) - 1; }

// The year 0 is 1 BC.
__device__ inline i64 year_of_era(i64 days) { return greatest(year(days), 1 - year(days)); }

// Returns the year, cut to a multiple of `years` within its era.
__device__ inline i64 cut_in_era(i64 days, i64 years) {
  const i64 cut = year_of_era(days) / years * years;
  return year(days) > 0 ? cut : 1 - cut;
}

// An ISO week belongs to the year of its Thursday.
__device__ inline i64 isoyear(i64 days) { return year(monday(days) + 3); }
__device__ inline i64 week(i64 days) { return (doy(monday(days) + 3) + 6) / 7; }
__device__ inline i64 isoyear_start(i64 year) { return monday(month_start(12 * year) + 3); }

__device__ inline i64 add_months(i64 days, i64 count) {
  const i64 target = months(days) + count;
  return least(month_start(target) + day(days), month_start(target + 1)) - 1;
}

// It sets `bad` unless there is such a date, and a DATE can hold it.
__device__ inline i64 make_date(i64 year, i64 month, i64 day, bool& bad) {
  const bool is_plausible = year > -10000000 && year < 10000000 && month >= 1 && month <= 12 && day >= 1 && day <= 31;
  const i64 target = is_plausible ? 12 * year + month - 1 : 0, days = month_start(target) + (is_plausible ? day - 1 : 0);
  bad |= !is_plausible || days >= month_start(target + 1) || magnitude(days) >= 0x7FFFFFFF;
  return days;
}

// Returns a time in microseconds, which may be up to `latest`. A 61st second runs on into the next
// minute.
__device__ inline i64 make_time(i64 hour, i64 minute, double second, i64 latest, bool& bad) {
  bad |= hour < 0 || hour > 24 || minute < 0 || minute > 59 || !(second >= 0 && second < 61);
  if (bad) return 0;
  const double whole = floor(second);
  const i64 micros = (3600 * hour + 60 * minute + i64(whole)) * 1000000 + i64(round((second - whole) * 1e6));
  bad |= (hour == 24 && micros > SECONDS_IN_DAY * 1000000) || micros > latest;
  return micros;
}

// A row of a zone's table. time_zones.py describes the table.
struct ZoneChange {
  i64 from, offset;
};

__device__ inline i64 zone_offset(i64 seconds, const u8* table, u32 bytes, i64 repeats_from) {
  const ZoneChange* changes = reinterpret_cast<const ZoneChange*>(table);
  if (seconds > repeats_from) seconds = repeats_from + (seconds - repeats_from) % (DAYS_IN_400_YEARS * SECONDS_IN_DAY);
  u32 low = 0, high = bytes / sizeof(ZoneChange);
  while (high - low > 1) {
    const u32 middle = (low + high) / 2;
    (changes[middle].from <= seconds ? low : high) = middle;
  }
  return changes[low].offset;
}

// Names are padded with spaces to this width.
constexpr u32 NAME_WIDTH = 10;

__device__ inline const char* day_name(i64 dow) {
  return &"Sunday    Monday    Tuesday   Wednesday Thursday  Friday    Saturday  "[NAME_WIDTH * dow];
}

__device__ inline const char* month_name(i64 month) {
  return &"January   February  March     April     May       June      "
          "July      August    September October   November  December  "[NAME_WIDTH * (month - 1)];
}

// A `Step` of time_formats.py.
struct FormatStep {
  u16 letter, width, low, high;
};

}  // namespace calendar
