// An MoE layer as the products that its weights take part in.
#pragma once

#include "cubemm/core/product.hpp"
#include "cubemm/ops/moe.hpp"
#include "ops/overlap.hpp"

namespace cubemm {

/// One projection of every group: the rows of `weights` and the columns of `bias` from `first` on.
struct GroupedProjection {
  const ExpertWeights* weights;
  std::optional<ConstView> bias;  // [G, N]
  int64_t first = 0;

  /// What gives `cols` of one group's sums, from `col` on.
  Projection of(int64_t group, int64_t col, int64_t cols) const {
    return {(*weights)[group].slice_rows(first + col, cols),
            bias ? bias->slice(group, first + col, 1, cols) : ConstView{}};
  }
};

struct Experts {
  const MoE& layer;

  int64_t count() const { return layer.down_.size(); }
  int64_t intermediate_size() const { return layer.down_.parts().front().k(); }
  std::optional<DType> activations() const { return layer.options_.activations; }
  const Gate& gate() const { return layer.gate_; }

  /// The gate rows; or all rows, if they alternate with the up rows or there is no gate.
  GroupedProjection first() const;
  /// The up rows, if they are apart from the gate rows.
  std::optional<GroupedProjection> up() const;
  GroupedProjection down() const { return {&layer.down_, layer.options_.down_bias}; }

  /// From x to the gated inner values.
  Product gate_up_product(int64_t expert, const Operand& x, const View& inner) const;
  /// From those to the columns of the output that start at `col`.
  Product down_product(int64_t expert, const Operand& inner, int64_t col, const View& out) const;

  /// Checks the types and shapes of a call with this many expert ids.
  void check_call(const Operand& x, int64_t ids, const ConstView& expert_weights,
                  const View& out) const;
  /// Throws if `out` overlaps what the call reads, unless that is x and exactly so. Of listed
  /// weights only the `chosen` experts' are looked at, if they are known.
  void check_out_apart(const Operand& x, Extent ids, const ConstView& expert_weights,
                       const View& out, std::optional<std::span<const int64_t>> chosen) const;
};

}  // namespace cubemm
