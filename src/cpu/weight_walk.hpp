// The order in which a tile's weights are fetched, packed and multiplied.
#pragma once

#include "cpu/route.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/cpu/engine.hpp"

namespace cubemm::cpu {

/// The columns before a packed operand's first that share its panel, and are computed with it.
inline int64_t lead_of(const Operand& weights) {
  return weights.packed ? weights.packed->first % kPanelWidth : 0;
}

inline bool has_contiguous_rows(const Operand& weights) {
  return !weights.packed && weights.elements.col_stride == weights.elements.unit_bytes();
}

/// Whether consecutive rows, and not consecutive k, are neighbours in memory.
inline bool lies_across(const Operand& weights) {
  const ConstView& view = weights.elements;
  return !weights.packed && view.row_stride == view.unit_bytes() &&
         view.col_stride != view.unit_bytes();
}

/// Weights are covered in stretches that are long and contiguous in memory, and each is fetched
/// during the one before. An unpacked stretch is packed one cache-sized run at a time.
class WeightWalk {
 public:
  /// For `rows` of activations and weights laid out like `weights`.
  WeightWalk(const Route& route, SumOrder order, const Operand& weights, int64_t rows,
             Window window);

  struct Job {
    const Operand& weights;
    LaidOut a;
    float* totals;  // of the lead's first column
    int64_t totals_stride;
    Lookahead after;   // to fetch during the last stretch
    Lookahead output;  // to fetch during the last run
  };

  /// Adds the window's products to the totals, and returns the range of MX weights.
  ExponentRange multiply(const Job& job, Buffer& scratch) const;

  /// The memory of the stretch that starts at this column and k.
  Lookahead stretch_at(const Operand& weights, int64_t col, int64_t k) const;

 private:
  struct Stretch {
    int64_t col;
    int64_t columns;
    int64_t first_k;
    int64_t end_k;
    Lookahead ahead;
    Lookahead output;
  };

  MultiplyJob job_for(const Job& job, int64_t col, int64_t columns, Window run) const;
  ExponentRange multiply_packed(const Job& job, const Stretch& stretch) const;
  ExponentRange multiply_unpacked(const Job& job, const Stretch& stretch, Buffer& scratch) const;

  const Route& route_;
  SumOrder order_;
  int64_t rows_;
  Window window_;
  // A stretch's extent, and the K of a run.
  int64_t columns_ = kPanelWidth;
  int64_t depth_ = 0;
  int64_t run_ = 0;
};

}  // namespace cubemm::cpu
