// A warp decodes a stream, or a piece of one: short elements by the window, long ones singly.
#pragma once
#include "decode/codecs/lz_write.cuh"

// `place` is that of an element at or before the first byte to write. Returns whether all was sound.
template <typename Format>
__device__ inline bool decode(const Input& input, const Output& output, Place place) {
  // Shared memory is taken from the L1 cache, so the two stages use the same.
  __shared__ __align__(16) union { Hops hops; Parts parts; } room;
  const bool is_last = output.to == output.size;
  Pace pace;
  while (place.in < input.end && (is_last || place.out < output.to)) {
    const u32 left = output.size - place.out;
    if (pace.wants_window(input, place) && left > Format::LAST_MATCH_START) {
      const Segment segment = Segment::of(input, place.window());
      find_hops<Format>(input, segment, room.hops);
      const Route route = find_route(input, room.hops, place, input.end, least(left - Format::LAST_MATCH_START, MOST_WINDOW_LENGTH));
      if (route.next.out > greatest(place.out, output.from)) {
        const Frame frame(output, place.out, route.next.out);
        if (!list_parts<Format>(input, segment, route, frame, room.parts)) return false;
        if (!write_parts(input.bytes + route.window, frame, room.parts)) return false;
      }
      pace.note(route);
      place = route.next;
    } else {
      const Element element = Format::read(input, place.in);
      if (!element.size || element.length() > left) return false;
      const bool is_too_late = left - element.literal_length < Format::LAST_MATCH_START || left - element.length() < Format::LAST_MATCH_END;
      if ((element.match_length && is_too_late) || !write_element(input, output, place.out, element)) return false;
      pace.note(element);
      place = {place.in + element.size, place.out + element.length()};
    }
  }
  return place.out >= output.to;
}

__device__ inline void report_damage(const Stream& stream) {
  if (lane() == 0) atomicOr(stream.fault, DAMAGED);
}
