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

constexpr u32 CHUNK = CHUNK_BYTES, PIECE = PIECE_BYTES;
constexpr u32 LONG_STREAM = 32;  // chunks
constexpr u32 RESIDENT_WARPS = 32;  // on a multiprocessor, which leaves each thread 64 registers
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

// Every chain is taken to its first element at or after `limit`, the window's end. In the run-up,
// a chain that meets a huge literal is most likely false, and starts again at the next byte.
__device__ inline void cross_window(const Input& input, u32 limit, bool is_run_up, Place& place) {
  __shared__ Hops hops;
  if (!__any_sync(WHOLE_WARP, place.in < limit)) return;
  const u32 window = limit - WINDOW;
  find_hops<Snappy>(input, Segment::of(input, window), hops);
  while (place.in < limit) {
    if (const Hop hop = hops.from(place.in - window); hop.bits) {
      place = {place.in + hop.size(), place.out + hop.length()};
    } else if (const Element element = Snappy::read(input, place.in); element.size && !(is_run_up && element.size > CHUNK)) {
      place = {place.in + element.size, place.out + element.length()};
    } else {
      place.in = is_run_up ? place.in + 1 : ~0u;
    }
  }
}

// In a stream that hardly shrinks, the elements are far apart and chains need longer to meet one.
// In a short one, it costs less to parse the chunks in which they fail to.
__device__ inline u32 run_up(const Stream& stream) {
  return stream.size > LONG_STREAM * CHUNK && stream.size > stream.decoded_size / 5 * 4 ? CHUNK : WINDOW;
}

// The chains start at 32 bytes in a row, some way before the chunk. Unless a literal covers them
// all, one is true from the start. Otherwise they have the run-up in which to meet the true one.
extern "C" __global__ void __launch_bounds__(WARP) survey_snappy(const Stream* streams, u32 count, Crossing* crossings) {
  const Stream& stream = *find_owner(streams, count, &Stream::first_chunk);
  const Input input(stream.source, stream.size);
  const u32 chunk = (blockIdx.x - stream.first_chunk) * CHUNK, start = chunk ? chunk - run_up(stream) : 0;
  Place place = {greatest(start, input.start) + lane(), 0};
  u32 entry = place.in;
#pragma unroll 1
  for (u32 limit = start + WINDOW; limit <= chunk + CHUNK; limit += WINDOW) {
    cross_window(input, limit, limit <= chunk, place);
    if (limit == chunk) entry = place.in - chunk, place.out = 0;
  }
  const u32 exit = place.in - chunk;
  const bool is_of_use = entry < CHUNK && place.in <= input.end && greatest(exit, place.out) <= Crossing::MOST;
  crossings[u64(blockIdx.x) * WARP + lane()] = {is_of_use ? entry : Crossing::NO_ENTRY, exit, place.out};
}

// Notes `place` for the pieces that start from there up to `end`. `lanes` share the work.
__device__ inline void place_pieces(Piece* pieces, Place place, u32 end, u32 rank = lane(), u32 lanes = WARP) {
  for (u32 piece = greatest((place.out + PIECE - 1) / PIECE, 1u) + rank; piece * PIECE < end; piece += lanes) pieces[piece].place = place;
}

// A stream's crossings, taken a group of chunks at a time so that few steps wait for memory.
struct Survey {
  const Crossing* crossings;
  u32 chunks, held_group = ~0u;

  // Goes on for as long as a chain enters where the last one left, and at most to the group's end.
  __device__ Place follow(Place place, u32 decoded_size, Piece* pieces) {
    __shared__ Crossing held[WARP][WARP];  // each lane reads only the column that it wrote
    const u32 group = place.in / CHUNK / WARP * WARP, limit = least(group + WARP, chunks) * CHUNK;
    if (place.in >= limit) return place;
    if (group != held_group) {
#pragma unroll
      for (u32 k = 0; k < WARP; ++k) held[k][lane()] = crossings[least(group + k, chunks - 1) * WARP + lane()];
      held_group = group;
    }
    // Each lane remembers the way through one chunk, and afterwards places the pieces in that.
    Place entry = {};
    u32 own_end = 0;
    while (place.in < limit) {
      const u32 chunk = place.in / CHUNK;
      const Crossing crossing = held[chunk % WARP][lane()];
      const Place exit = {chunk * CHUNK + u32(crossing.exit), place.out + u32(crossing.length)};
      const u32 fitting = __ballot_sync(WHOLE_WARP, crossing.entry == place.in % CHUNK && exit.out <= decoded_size);
      if (!fitting) break;
      const u32 chain = WARP - 1 - __clz(fitting);
      const Place next = {__shfl_sync(WHOLE_WARP, exit.in, chain), __shfl_sync(WHOLE_WARP, exit.out, chain)};
      if (chunk % WARP == lane()) entry = place, own_end = next.out;
      place = next;
    }
    place_pieces(pieces, entry, own_end, 0, 1);
    return place;
  }
};

// It stops at damage. The pieces that are left then start there, and find it for themselves.
extern "C" __global__ void __launch_bounds__(WARP) split_snappy(const Stream* streams, const Crossing* crossings, Piece* all_pieces) {
  __shared__ Hops hops;
  const Stream stream = streams[blockIdx.x];
  const Input input(stream.source, stream.size);
  Survey survey = {crossings + u64(stream.first_chunk) * WARP, streams[blockIdx.x + 1].first_chunk - stream.first_chunk};
  Piece* pieces = all_pieces + stream.first_piece;
  const u32 size = stream.decoded_size, last_piece = (size - 1) / PIECE * PIECE, last_chunk = (input.end - 1) / CHUNK * CHUNK;
  Place place = Snappy::first_place(input, size);
  Pace pace;
  for (u32 tried_end = 0; place.out <= last_piece && place.in < last_chunk;) {
    if (place.in >= tried_end) {
      tried_end = (place.in / CHUNK + 1) * CHUNK;
      place = survey.follow(place, size, pieces);
      continue;
    }
    Place next;
    if (pace.wants_window(input, place)) {
      find_hops<Snappy>(input, Segment::of(input, place.window()), hops);
      const Route route = find_route(input, hops, place, tried_end, size - place.out);
      pace.note(route);
      next = route.next;
    } else {
      const Element element = Snappy::read(input, place.in);
      if (!element.size || element.length() > size - place.out) break;
      pace.note(element);
      next = {place.in + element.size, place.out + element.length()};
    }
    place_pieces(pieces, place, next.out);
    place = next;
  }
  place_pieces(pieces, place, size);
  if (lane() == 0) pieces->has_failed = false;
}

extern "C" __global__ void __launch_bounds__(WARP, RESIDENT_WARPS) decode_snappy(const Stream* streams, u32 count, Piece* pieces) {
  const Stream& stream = *find_owner(streams, count, &Stream::first_piece);
  const Input input(stream.source, stream.size);
  const u32 size = stream.decoded_size, from = (blockIdx.x - stream.first_piece) * PIECE;
  const Place place = from ? pieces[blockIdx.x].place : Snappy::first_place(input, size);
  if (decode<Snappy>(input, {in_global(stream.target), size, from, least(from + PIECE, size)}, place)) return;
  if (size <= PIECE) report_damage(stream);
  else if (lane() == 0) atomicOr(&pieces[stream.first_piece].has_failed, 1);
}

extern "C" __global__ void __launch_bounds__(WARP) redo_snappy(const Stream* streams, const Piece* pieces) {
  const Stream& stream = streams[blockIdx.x];
  if (!pieces[stream.first_piece].has_failed) return;
  const Input input(stream.source, stream.size);
  const u32 size = stream.decoded_size;
  if (!decode<Snappy>(input, {in_global(stream.target), size, 0, size}, Snappy::first_place(input, size))) report_damage(stream);
}
