// Pco: numbers of any type, from the pages of many chunks in one launch.
//
// A block takes up to PAGES pages of one chunk, with a warp for each. It parses the chunk's metadata
// and builds its tables in shared memory. Then the pages go in step, 256 numbers at a time:
//   1. For each variable, tANS codes give the latents' bins. That is serial, so neighbouring lanes of
//      one warp do it for all the pages, and share their instructions.
//   2. Each warp finds the latents' offsets by a scan of their widths, and undoes deltas.
//   3. It joins the variables into numbers.
#include "decode/codecs/pco_latents.cuh"
#include "decode/codecs/pco_numbers.cuh"

using namespace pco;

// This is enough for three variables of 1,024 states and 256 bins, the most at Pco's default level.
constexpr u32 SHARED_TABLE_WORDS = ROLES * (1024 + 256 * sizeof(Bin) / 4);

struct Job {
  u64 metadata, metadata_size, bits, kind, target, faults;
  struct {
    u64 address, size, count;
  } pages[PAGES];  // those that are not used have no bytes
};

// Global memory for larger tables. Blocks take turns at its slots.
struct Spill {
  u32 *slots, *locks;
  u64 slot_count, slot_words;
};

// What a page keeps in shared memory.
struct Workspace {
  Latents primary, other;  // the other has the distances, and then the secondary latents
  u64 primary_seeds[MAX_WEIGHTS], secondary_seeds[7];
  u32 states[ROLES][INTERLEAVED];
  Codes codes;

  __device__ u64* seeds(u32 role) { return role == PRIMARY ? primary_seeds : secondary_seeds; }
  __device__ Latents& latents(u32 role) { return role == PRIMARY ? primary : other; }
};

// A warp's page. Every thread of the block calls each method, even if its page is empty or damaged.
struct Page {
  const Chunk& chunk;
  const Table* tables;
  Workspace* workspaces;
  BitSpan stream;
  Numbers numbers;
  u32 count, position;
  bool is_sound;

  __device__ Workspace& mine() const { return workspaces[threadIdx.x / WARP]; }
  __device__ bool looks_back() const { return chunk.variables[PRIMARY].delta == LOOKBACK; }

  // How many of the batch after the first `done` lie before the page's last `shortfall`.
  __device__ u32 in_batch(u32 done, u32 shortfall) const {
    return least(count - least(count, done + shortfall), BATCH);
  }

  __device__ u64 checked_primary(u64 latent) {
    latent = low_bits(latent, chunk.variables[PRIMARY].bits);
    is_sound &= chunk.mode != DICT || latent < chunk.parameter;
    return latent;
  }

  // A lookback can reach any earlier latent, so a first pass leaves them all in the output.
  // The last pass makes the numbers. It reads the page again only for a secondary variable.
  __device__ void decode(u32 longest) {
#pragma unroll 1
    for (u32 passes = looks_back() ? 2 : 1, pass = 0; pass < passes; ++pass) {
      const bool is_last = pass == passes - 1, reads = !pass || chunk.variables[SECONDARY].bits;
      if (reads) read_header(is_last);
#pragma unroll 1
      for (u32 done = 0; done < longest; done += BATCH) {
#pragma unroll 1
        for (u32 role = 0; reads && role < ROLES; ++role) {
          if (!chunk.variables[role].bits) continue;
          read_latents(role, done);
          undo_deltas(role, done, is_last);
        }
        if (is_last) write_numbers(done);
      }
      if (reads && count) is_sound &= stream.align(position) && position == stream.end;
    }
  }

  __device__ void read_header(bool is_last) {
    const u32 lane = threadIdx.x % WARP;
    position = stream.begin;
#pragma unroll 1
    for (u32 role = 0; role < ROLES; ++role) {
      const Variable variable = chunk.variables[role];
#pragma unroll 1
      for (u32 k = lane; k < variable.seeds; k += WARP) {
        const u64 seed = stream.at(position + k * variable.bits, variable.bits);
        if (variable.delta != LOOKBACK) mine().seeds(role)[k] = seed;
        else if (!is_last && k < count) numbers.set(k, checked_primary(seed));
      }
      position = stream.after(position, variable.seeds * variable.bits);
      if (lane < INTERLEAVED) mine().states[role][lane] = stream.at(position + lane * variable.table_log, variable.table_log);
      position = stream.after(position, INTERLEAVED * variable.table_log);
    }
    is_sound &= stream.align(position) || !count;
    __syncwarp();
  }

  __device__ void read_latents(u32 role, u32 done) {
    const Variable& variable = chunk.variables[role];
    const bool has_codes = variable.bin_count > 1;
    u32 latents = in_batch(done, variable.shortfall);
    if (latents && !variable.bin_count) is_sound = false, latents = 0;
    if (has_codes) {
      mine().codes.stage(stream, position, latents, variable.table_log);
      __syncthreads();
      // A warp's number decides its scheduler, so blocks do not all give this work to the same one.
      const u32 page = threadIdx.x - (blockIdx.x * 0x9E3779B1u >> 16) % PAGES * WARP;
      if (page < PAGES) workspaces[page].codes.decode(tables[role].states, workspaces[page].states[role]);
      __syncthreads();
      position = stream.after(position, mine().codes.bits_used);
    }
    const u16* chosen = has_codes ? mine().codes.bins : nullptr;
    const u32 used = read_offsets(stream, position, latents, tables[role].bins, chosen, mine().latents(role));
    position = stream.after(position, used);
    __syncwarp();
  }

  __device__ void undo_deltas(u32 role, u32 done, bool is_last) {
    const Variable& variable = chunk.variables[role];
    Latents& latents = mine().latents(role);
    if (variable.delta == CONSECUTIVE) {
      sum_consecutive(latents, mine().seeds(role), variable.seeds, 1ull << (variable.bits - 1));
    } else if (variable.delta == CONVOLUTION) {
      if (threadIdx.x % WARP == 0) convolve(chunk, latents, mine().seeds(role), done, in_batch(done, 0));
    } else if (variable.delta == LOOKBACK && !is_last) {
      const u32 known = variable.seeds + done, added = in_batch(done, variable.shortfall);
      is_sound &= look_back(chunk, latents, mine().other, numbers, known, added);
#pragma unroll 1
      for (u32 i = threadIdx.x % WARP; i < added; i += WARP) numbers.set(known + i, checked_primary(latents[i]));
    }
    __syncwarp();
  }

  __device__ void write_numbers(u32 done) {
    const u32 end = in_batch(done, 0);
    const bool is_plain = chunk.mode == CLASSIC && chunk.kind != FLOAT && !looks_back();
    if (is_plain) {  // most are, and this loop is several times shorter
      const u64 flip = chunk.number_of(0);
#pragma unroll 1
      for (u32 i = threadIdx.x % WARP; i < end; i += WARP) numbers.set(done + i, mine().primary[i] ^ flip);
    } else {
#pragma unroll 1
      for (u32 i = threadIdx.x % WARP; i < end; i += WARP) {
        const u64 primary = checked_primary(looks_back() ? numbers.get(done + i) : mine().primary[i]);
        numbers.set(done + i, joined(chunk, primary, mine().other[i]));
      }
    }
    __syncwarp();
  }
};

// Builds the chunk's tables, and returns whether its bins are sound. The whole block must call it.
__device__ inline bool build_tables(const Chunk& chunk, u32* room, Table* tables) {
#pragma unroll 1
  for (u32 role = 0; role < ROLES; ++role) {
    const Variable& variable = chunk.variables[role];
    const Table table = Table::in(room, variable);
    room += Table::words(variable);
    if (threadIdx.x == 0) tables[role] = table;
    if (!variable.bin_count) continue;
    if (!deal_states(chunk.metadata, variable, table)) return false;
    if (threadIdx.x / WARP == role % PAGES) link_states(variable.table_log, table);
  }
  __syncthreads();
  return true;
}

__device__ inline bool decode_job(const Job& job, const Chunk& chunk, const Table* tables) {
  __shared__ Workspace workspaces[PAGES];
  const u32 warp = threadIdx.x / WARP;
  u32 longest = 0;
  u64 before = 0;
  for (u32 k = 0; k < PAGES; ++k) {
    longest = greatest(longest, u32(job.pages[k].count));
    if (k < warp) before += job.pages[k].count;
  }
  const auto [address, size, count] = job.pages[warp];
  const Numbers numbers{job.target + before * (chunk.bits / 8), chunk.bits};
  Page page{chunk, tables, workspaces, BitSpan::of(address, size), numbers, u32(count), 0, true};
  page.decode(longest);
  return page.is_sound;
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) decode_pco(const Job* jobs, Spill spill) {
  __shared__ Chunk chunk;
  __shared__ Table tables[ROLES];
  __shared__ u32 shared_room[SHARED_TABLE_WORDS];
  const Job& job = jobs[blockIdx.x];
  u32* const faults = reinterpret_cast<u32*>(job.faults);
  if (threadIdx.x == 0) {
    chunk.metadata = BitSpan::of(job.metadata, job.metadata_size);
    chunk.bits = job.bits;
    chunk.kind = NumberKind(job.kind);
  }
  if (!__syncthreads_and(threadIdx.x || chunk.parse())) {
    if (threadIdx.x == 0) atomicOr(faults, BAD_PCO_CHUNK);
    return;
  }

  u32 words = 0;
  for (const Variable& variable : chunk.variables) words += Table::words(variable);
  const bool spills = words > SHARED_TABLE_WORDS;
  const u32 slot = blockIdx.x % u32(spill.slot_count);
  // The block that holds a lock is running and waits for no other, so this wait ends.
  if (spills && threadIdx.x == 0) {
    while (atomicCAS(spill.locks + slot, 0u, 1u)) {}
    __threadfence();
  }
  __syncthreads();

  if (!build_tables(chunk, spills ? spill.slots + slot * spill.slot_words : shared_room, tables)) {
    if (threadIdx.x == 0) atomicOr(faults, BAD_PCO_CHUNK);
  } else if (!decode_job(job, chunk, tables)) {
    atomicOr(faults, BAD_PCO_PAGE);
  }

  if (!spills) return;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) atomicExch(spill.locks + slot, 0u);
}
