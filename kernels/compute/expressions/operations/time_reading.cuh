// Dates and times from text: in the spellings that DuckDB's casts take, or by the steps of a format.
#pragma once
#include "compute/expressions/operations/time_calendar.cuh"
#include "compute/view.cuh"

namespace calendar {

// A reading is a count, or one of these. time_cursor.py explains them.
constexpr i64 LARGEST = 0x7FFFFFFFFFFFFFFF, NO_MATCH = -LARGEST - 1, UNSUPPORTED = -LARGEST;
constexpr i64 BILLION = 1000000000;

__device__ inline bool is_blank(u8 c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
__device__ inline bool is_figure(u8 c) { return c >= '0' && c <= '9'; }
__device__ inline u8 lowered(u8 c) { return c >= 'A' && c <= 'Z' ? c + 32 : c; }

__device__ inline bool is_of_zone(u8 c) {
  return is_figure(c) || (lowered(c) >= 'a' && lowered(c) <= 'z') || c == '_' || c == '/' || c == '+' || c == '-' || c == ':';
}

// Reading goes on after a failure, which is harmless: nothing moves past the end.
struct Cursor {
  const u8 *at, *end;
  bool failed;

  __device__ bool is_done() const { return at == end; }
  __device__ u8 peek() const { return at < end ? *at : 0; }
  __device__ void need(bool condition) { failed |= !condition; }

  __device__ bool take(u8 c) {
    const bool is_next = at < end && *at == c;
    at += is_next;
    return is_next;
  }

  // Takes a word in upper or lower case. `word` ends at a space, a zero or `most` bytes.
  __device__ bool take_word(const char* word, u32 most = 16) {
    u32 k = 0;
    for (; k < most && word[k] > ' '; ++k) {
      if (k >= end - at || lowered(at[k]) != lowered(word[k])) return false;
    }
    at += k;
    return true;
  }

  __device__ void skip_blanks() {
    while (is_blank(peek())) ++at;
  }

  __device__ i32 number(u32 fewest, u32 most) {
    i32 x = 0;
    u32 count = 0;
    for (; count < most && is_figure(peek()); ++count) x = 10 * x + (*at++ - '0');
    need(count >= fewest);
    return x;
  }

  // Reads the digits after a point as nanoseconds.
  __device__ i32 fraction(u32 fewest, u32 most) {
    const u8* start = at;
    i32 x = number(fewest, most);
    for (i64 count = at - start; count < 9; ++count) x *= 10;
    return x;
  }

  // Reads +HH, +HHMM, +HH:MM or +HH:MM:SS as seconds. With `may_break_off`, a space may follow a
  // colon.
  __device__ i32 offset(bool may_break_off = false) {
    const auto pair = [&] { return number(may_break_off && peek() == ' ' ? 0 : 2, 2); };
    const bool is_behind = take('-');
    need(is_behind || take('+'));
    i32 seconds = 3600 * number(2, 2);
    const bool has_colon = take(':');
    if (has_colon || is_figure(peek())) seconds += 60 * pair();
    if (has_colon && take(':')) seconds += pair();
    return is_behind ? -seconds : seconds;
  }

  // Reads a zone's name, and returns whether it is a zone other than UTC.
  __device__ bool other_zone() {
    const u8* start = at;
    const bool is_utc = (take_word("utc") || take_word("gmt")) && !is_of_zone(peek());
    while (is_of_zone(peek())) ++at;
    return !is_utc && at > start;
  }

  __device__ bool ends() {
    skip_blanks();
    return is_done() && !failed;
  }
};

__device__ inline i64 count_of(i64 days, i64 seconds, i64 nanos, i64 per_second) {
  const i128 count = i128(days * SECONDS_IN_DAY + seconds) * per_second + nanos / (BILLION / per_second);
  return magnitude(count) < LARGEST ? i64(count) : NO_MATCH;
}

__device__ inline i64 read_date(Cursor& c) {
  const bool is_negative = c.take('-');
  c.need(is_figure(c.peek()));
  while (c.take('0')) {
  }
  i64 year = c.number(0, 8);
  const u8 separator = c.peek();
  c.need((separator == '-' || separator == '/' || separator == '\\' || separator == ' ') && c.take(separator));
  const i32 month = c.number(1, 2);
  c.need(c.take(separator));
  const i32 day = c.number(1, 2);
  c.need(!is_figure(c.peek()));
  Cursor era{c.at + !c.is_done(), c.end, c.failed || is_negative || year == 0};
  if (is_blank(c.peek()) && era.take_word("(bc)")) {
    c = era;
    year = 1 - year;
  }
  return make_date(is_negative ? -year : year, month, day, c.failed);
}

struct Clock {
  i32 seconds, nanos;
};

// Reads a time of day, which may end after either colon. In a timestamp, it ends where a zone
// starts.
__device__ inline Clock read_clock(Cursor& c, bool is_in_timestamp) {
  const auto is_over = [&] {
    return c.is_done() || (is_in_timestamp && (c.peek() == ' ' || c.peek() == 'Z' || c.peek() == '+' || c.peek() == '-'));
  };
  c.skip_blanks();
  const i32 hour = c.number(1, 9);
  c.need(c.take(':'));
  const i32 minute = c.number(!is_over(), 2);
  const bool has_seconds = c.take(':');
  const i32 second = has_seconds ? c.number(!is_over(), 2) : 0;
  i32 nanos = 0;
  if (has_seconds && c.take('.')) {
    nanos = c.fraction(0, 9);
    while (is_figure(c.peek())) ++c.at;
  }
  c.need(minute < 60 && second < 60 && (hour < 24 || (hour == 24 && minute + second + nanos / 1000 == 0)));
  c.need(is_over() || (has_seconds && !is_in_timestamp));
  return {3600 * least(hour, 24) + 60 * minute + second, nanos};
}

enum class Goal { date, time, timestamp, timestamptz };

__device__ __noinline__ i64 read_time(Text text, Goal goal, i64 per_second) {
  Cursor c{text.data, text.data + text.length, false};
  c.skip_blanks();

  Cursor word = c;
  word.take('-');
  const bool is_infinite = word.take_word("infinity") || word.take_word("inf");
  if ((is_infinite || word.take_word("epoch")) && word.ends()) return !is_infinite ? 0 : goal == Goal::time ? NO_MATCH : UNSUPPORTED;

  if (goal == Goal::time) {
    Cursor alone = c;
    const Clock clock = read_clock(alone, false);
    alone.skip_blanks();
    if (!alone.take('Z') && !alone.is_done()) alone.need(magnitude(alone.offset()) < 16 * 3600);
    if (alone.ends()) return clock.seconds == SECONDS_IN_DAY ? UNSUPPORTED : count_of(0, clock.seconds, clock.nanos, per_second);
  }

  const i64 days = read_date(c);
  if (goal == Goal::date && Cursor(c).ends()) return days;
  Clock clock{};
  i32 offset = 0;
  bool is_elsewhere = false;
  if (!c.is_done()) {
    c.need(c.take('T') || is_blank(c.peek()));
    clock = read_clock(c, true);
    bool may_name_zone = !c.take('Z');
    if (may_name_zone && (c.peek() == '+' || c.peek() == '-')) {
      offset = c.offset(true);
      // DuckDB passes over an offset that breaks off.
      may_name_zone = c.at[-1] == ':';
      if (may_name_zone) offset = 0;
    }
    is_elsewhere = may_name_zone && c.take(' ') && c.other_zone();
  }
  if (!c.ends()) return NO_MATCH;
  if (goal == Goal::date) return days;
  const bool is_zoned = goal == Goal::timestamptz;
  if (is_zoned && is_elsewhere) return UNSUPPORTED;
  const i64 count = count_of(days, clock.seconds - (is_zoned ? offset : 0), clock.nanos, per_second);
  return goal == Goal::time && count != NO_MATCH ? floor_mod(count, SECONDS_IN_DAY * per_second) : count;
}

__device__ __noinline__ i64 read_format(Text text, Text format, i64 per_second) {
  Cursor c{text.data, text.data + text.length, false};
  c.skip_blanks();
  const bool is_infinite = c.take_word("infinity") || c.take_word("-infinity");
  if (is_infinite || c.take_word("epoch")) return !c.ends() ? NO_MATCH : is_infinite ? UNSUPPORTED : 0;

  i32 year = 1900, month = 1, day = 1, hour = 0, minute = 0, second = 0, nanos = 0, offset = 0;
  i32 ordinal = 1, weekday = -1, iso_weekday = 1;  // the ordinal is of a week or of a day in the year
  u16 counted_by = 0;                              // the letter that gave it
  bool is_am = false, is_pm = false, names_zone = false, is_elsewhere = false;
  const FormatStep* steps = reinterpret_cast<const FormatStep*>(format.data);
  for (u32 k = 0; k < format.length / sizeof(FormatStep) && !c.failed; ++k) {
    const FormatStep step = steps[k];
    // A case that has read its field goes on to the next step. The others are numbers.
    switch (step.letter) {
      case 0:
        c.need(step.width == ' ' ? is_blank(c.peek()) : c.take(step.width));
        if (step.width == ' ') c.skip_blanks();
        continue;
      case 'A':
      case 'B': {
        const bool is_month = step.letter == 'B';
        const i32 count = is_month ? 12 : 7;
        i32 found = 0;
        while (found < count && !c.take_word(is_month ? month_name(found + 1) : day_name(found), step.width)) ++found;
        c.need(found < count);
        if (is_month) month = found + 1;
        continue;
      }
      case 'p':
        is_am = c.take_word("am");
        is_pm = !is_am && c.take_word("pm");
        c.need(is_am || is_pm);
        continue;
      case 'f': nanos = c.fraction(1, step.width); continue;
      case 'z': offset = c.offset(); continue;
      case 'Z':
        c.skip_blanks();
        c.need(is_of_zone(c.peek()));
        names_zone = true;
        is_elsewhere = c.other_zone();
        continue;
    }
    const i32 x = c.number(1, step.width);
    c.need(x >= step.low && (!step.high || x <= step.high));
    switch (step.letter) {
      case 'Y': year = x; break;
      case 'y': year = x + (x < 69 ? 2000 : 1900); break;
      case 'G': year = x, counted_by = 'V'; break;
      case 'm': month = x; break;
      case 'd': day = x; break;
      case 'w': weekday = x; break;
      case 'u': iso_weekday = x; break;
      case 'H':
      case 'I': hour = x; break;
      case 'M': minute = x; break;
      case 'S': second = x; break;
      default: ordinal = x, counted_by = step.letter;
    }
  }
  if (is_am || is_pm) {
    c.need(hour <= 12);
    hour = hour % 12 + 12 * is_pm;
  }
  bool is_no_date = false;
  i64 days = make_date(year, month, day, is_no_date);
  c.need(!is_no_date || names_zone);  // with %Z, DuckDB lets February 30 run on into March
  if (counted_by == 'j') {
    days += ordinal - 1;
    c.need(days < month_start(12 * year + 12));
  } else if (counted_by == 'V') {
    days = isoyear_start(year) + 7 * (ordinal - 1) + iso_weekday - 1;
  } else if (counted_by) {
    // Week 1 starts on the year's first Sunday for %U, and on its first Monday for %W.
    const i32 first = counted_by == 'W';
    days += floor_mod(first - dow(days), 7) + 7 * (ordinal - 1) + (weekday < 0 ? 0 : (weekday + 7 - first) % 7);
  }
  if (!c.ends()) return NO_MATCH;
  return is_elsewhere ? UNSUPPORTED : count_of(days, 3600 * hour + 60 * minute + second - offset, nanos, per_second);
}

}  // namespace calendar
