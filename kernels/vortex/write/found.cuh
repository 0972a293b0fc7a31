// What is measured of an array before its encoding is chosen. It is all zeros at first.
#pragma once
#include "vortex/write/arrays.cuh"

struct Found {
  u64 inverted_low, high;  // of the valid values, with the sign bit flipped if they are signed
  u64 nulls, runs;
  u64 distinct;                    // in a sample
  u64 mode, is_mode_valid, others;  // the sample's commonest value, and the rows that lack it
  u64 base, step, breaks_sequence;
  u64 is_wide;  // a decimal that needs more than 64 bits
  u64 is_fine;  // a timestamp that is no round number of ticks
  u64 stored;   // its width in the file, as given or as chosen

  // The operation that suits it best: PACK, ALP or ALP_RD with their arguments, or else PLAIN.
  u64 operation, a, b, c, patches;

  u64 text_bytes, code_bytes, symbols;
};
