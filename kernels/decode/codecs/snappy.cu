// Snappy, with a warp for each piece of 64 KiB of output.
//
// The usual compressors work on such pieces one by one, so no match reads from an earlier piece.
// But the stream does not say where a piece starts, and the format allows any match.
// 1. `survey_snappy` crosses each chunk of the input along 32 chains, of which one is likely true.
// 2. `split_snappy` follows the true chain through a stream and notes a place just before each
//    piece. It skips a chunk if a surveyed chain enters at the same byte, and parses it otherwise.
// 3. `decode_snappy` decodes the pieces, and checks that their matches stay within them.
// 4. `redo_snappy` decodes a stream with one warp if a piece failed. It then knows if it is damaged.
// A stream of one piece needs only the third.
#include "decode/codecs/lz_decode.cuh"
#include "decode/codecs/snappy_format.cuh"

#ifndef BLOCKS
#define BLOCKS 32
#endif
constexpr u32 CHUNK = CHUNK_BYTES, PIECE = PIECE_BYTES;
static_assert(CHUNK % WINDOW == 0 && CHUNK < 1 << 15);

// A chain through a chunk. `entry` and `exit` count from the chunk's start.
struct alignas(8) Crossing {
  static constexpr u32 NO_ENTRY = (1 << 15) - 1, MOST = (1 << 24) - 1;
  u64 entry : 16, exit : 24, length : 24;
};

// A stream's first piece needs no place, so its entry says whether any piece has failed.
union Piece {
  Place place;
  u32 has_failed;
};

// The last stream whose first chunk or piece is not after this block's.
__device__ inline const Stream* find_owner(const Stream* streams, u32 count, u32 Stream::* first) {
  while (count > 1) {
    const u32 half = count / 2;
    if (streams[half].*first <= blockIdx.x) streams += half;
    count -= half;
  }
  return streams;
}

// Every chain is taken to its first element at or after `limit`, the window's end.
__device__ inline void cross_window(const Input& input, u32 limit, Place& place) {
  __shared__ Hops hops;
  if (!__any_sync(WHOLE_WARP, place.in < limit)) return;
  const u32 window = limit - WINDOW;
  find_hops<Snappy>(input, Segment::of(input, window), hops);
  while (place.in < limit) {
    if (const Hop hop = hops.from(place.in - window); hop.bits) {
      place = {place.in + hop.size(), place.out + hop.length()};
    } else {
      const Element element = Snappy::read(input, place.in);
      place = {element.size ? place.in + element.size : ~0u, place.out + element.length()};
    }
  }
}

// The chains start at 32 bytes in a row, a window before the chunk. Unless a literal covers them
// all, one is true from the start. Otherwise they have that window in which to meet the true one.
extern "C" __global__ void __launch_bounds__(WARP) survey_snappy(const Stream* streams, u32 count, Crossing* crossings) {
  prepare();
  const Stream& stream = *find_owner(streams, count, &Stream::first_chunk);
  const Input input(stream.source, stream.size);
  const u32 chunk = (blockIdx.x - stream.first_chunk) * CHUNK;
  Place place = {(chunk ? chunk - WINDOW : input.start) + lane(), 0};
  u32 entry = place.in;
#pragma unroll 1
  for (u32 limit = chunk ? chunk : WINDOW; limit <= chunk + CHUNK; limit += WINDOW) {
    cross_window(input, limit, place);
    if (limit == chunk) entry = place.in - chunk, place.out = 0;
  }
  const u32 exit = place.in - chunk;
  const bool is_of_use = entry < CHUNK && place.in <= input.end && greatest(exit, place.out) <= Crossing::MOST;
  crossings[u64(blockIdx.x) * WARP + lane()] = {is_of_use ? entry : Crossing::NO_ENTRY, exit, place.out};
}

// A stream's crossings. Each lane holds its own for a run of chunks, so that few steps wait for memory.
struct Survey {
  static constexpr u32 HELD = 32;
  const Crossing* crossings;
  u32 chunks, held_end = 0;

  // The place after the chunk that `place` is the first of, or `place` if no chain entered there.
  __device__ Place skip_chunk(Place place) {
    __shared__ Crossing held[HELD][WARP];
    const u32 chunk = place.in / CHUNK;
    if (chunk >= chunks) return place;
    if (chunk >= held_end) {
      const u32 first = chunk - chunk % HELD;
#pragma unroll
      for (u32 k = 0; k < HELD; ++k) held[k][lane()] = crossings[least(first + k, chunks - 1) * WARP + lane()];
      held_end = first + HELD;
    }
    const Crossing own = held[chunk % HELD][lane()];
    const u32 fitting = __ballot_sync(WHOLE_WARP, own.entry == place.in % CHUNK);
    if (!fitting) return place;
    const u32 exit = __shfl_sync(WHOLE_WARP, u32(own.exit), __ffs(fitting) - 1);
    return {chunk * CHUNK + exit, place.out + __shfl_sync(WHOLE_WARP, u32(own.length), __ffs(fitting) - 1)};
  }
};

// It stops at damage. The pieces that are left then start there, and find it for themselves.
extern "C" __global__ void __launch_bounds__(WARP) split_snappy(const Stream* streams, const Crossing* crossings, Piece* all_pieces) {
  prepare();
  __shared__ Hops hops;
  const Stream stream = streams[blockIdx.x];
  const Input input(stream.source, stream.size);
  Survey survey = {crossings + u64(stream.first_chunk) * WARP, streams[blockIdx.x + 1].first_chunk - stream.first_chunk};
  Piece* pieces = all_pieces + stream.first_piece;
  const u32 count = (stream.decoded_size + PIECE - 1) / PIECE, last_chunk = (input.end - 1) / CHUNK * CHUNK;
  Place place = Snappy::first_place(input, stream.decoded_size);
  Pace pace;
  u32 placed = 1;
  const auto place_up_to = [&](u32 end) {
    for (u32 piece = placed + lane(); piece < end; piece += WARP) pieces[piece].place = place;
    placed = end;
  };
  while (placed < count && place.in < last_chunk) {
    Place next = survey.skip_chunk(place);
    if (next.in == place.in && pace.wants_window(input, place)) {
      find_hops<Snappy>(input, Segment::of(input, place.window()), hops);
      const Route route = find_route(input, hops, place, (place.in / CHUNK + 1) * CHUNK, stream.decoded_size - place.out);
      pace.note(route);
      next = route.next;
    } else if (next.in == place.in) {
      const Element element = Snappy::read(input, place.in);
      if (!element.size) break;
      pace.note(element);
      next = {place.in + element.size, place.out + element.length()};
    }
    if (next.out > stream.decoded_size) break;
    if (next.out > placed * PIECE) place_up_to((next.out + PIECE - 1) / PIECE);
    place = next;
  }
  place_up_to(count);
  if (lane() == 0) pieces->has_failed = false;
}

extern "C" __global__ void __launch_bounds__(WARP, BLOCKS) decode_snappy(const Stream* streams, u32 count, Piece* pieces) {
  prepare();
  const Stream& stream = *find_owner(streams, count, &Stream::first_piece);
  const Input input(stream.source, stream.size);
  const u32 size = stream.decoded_size, from = (blockIdx.x - stream.first_piece) * PIECE;
  const Place place = from ? pieces[blockIdx.x].place : Snappy::first_place(input, size);
  if (decode<Snappy>(input, {in_global(stream.target), size, from, least(from + PIECE, size)}, place)) return;
  if (size <= PIECE) report_damage(stream);
  else if (lane() == 0) atomicOr(&pieces[stream.first_piece].has_failed, 1);
}

extern "C" __global__ void __launch_bounds__(WARP) redo_snappy(const Stream* streams, const Piece* pieces) {
  prepare();
  const Stream& stream = streams[blockIdx.x];
  if (!pieces[stream.first_piece].has_failed) return;
  const Input input(stream.source, stream.size);
  const u32 size = stream.decoded_size;
  if (!decode<Snappy>(input, {in_global(stream.target), size, 0, size}, Snappy::first_place(input, size))) report_damage(stream);
}
