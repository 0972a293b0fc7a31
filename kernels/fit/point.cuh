// The model's tables, and a row of the design. `point.py` explains the tables.
#pragma once
#include "moments/model/row.cuh"

struct Term {
  double kind, is_slope, column, width, centre, scale, first_piece;
};

struct BasisPiece {
  double upper, origin, first;
  Cubic functions[4];
};

struct GridNode {
  double score, probability;
};

struct Point {
  const double* const* columns;  // in the order of `Place`; a missing one is null
  const Term* terms;
  const double* coefficients;
  const Piece* pieces;
  const BasisPiece* bases;
  const GridNode* grid;
  int term_count, marginal_width, design_width, warp_pieces, link_pieces, warp_width, link_width, grid_nodes;
  double warp_bound, link_bound, score_centre, score_scale;

  __device__ Splines splines() const { return {pieces, u32(warp_pieces), u32(link_pieces)}; }
  __device__ int variables() const { return 2 + warp_width + link_width; }
  __device__ int parameters() const { return design_width + warp_width + link_width; }
  __device__ double score(u64 row) const { return (columns[SCORE][row] - score_centre) / score_scale; }

  // Which of q, b and the splines' coefficients a parameter acts through.
  __device__ int variable_of(int parameter) const {
    return parameter < marginal_width ? 0 : parameter < design_width ? 1 : 2 + parameter - design_width;
  }
};

// One row's covariates, expanded, and the q and b that they give.
struct Design {
  double values[MOST_COLUMNS];
  double q = 0, b = 0;
  bool is_complete = true;

  __device__ Design(const Point& point, u64 row) {
    int at = 0;
    for (const Term* term = point.terms; term < point.terms + point.term_count; ++term) {
      const int kind = term->kind, width = term->width;
      const double x = kind == INTERCEPT ? 1 : (point.columns[int(term->column)][row] - term->centre) / term->scale;
      is_complete &= !isnan(x);
      for (int j = 0; j < width; ++j) values[at + j] = kind == CATEGORY ? x == j + 1 : kind == SMOOTH ? 0 : x;
      if (kind == SMOOTH) {
        const BasisPiece* piece = point.bases + int(term->first_piece);
        while (piece->upper < x) ++piece;
        for (int j = 0; j < 4; ++j) values[at + int(piece->first) + j] = piece->functions[j].at(x - piece->origin);
      }
      double sum = kind == OFFSET ? x : 0;
      for (int j = at; j < at + width; ++j) sum = fma(values[j], point.coefficients[j], sum);
      (term->is_slope ? b : q) += sum;
      at += width;
    }
  }

  __device__ double factor_of(const Point& point, int parameter) const {
    return parameter < point.design_width ? values[parameter] : 1;
  }
};
