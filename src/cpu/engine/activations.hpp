// Stages A: a window of a tile's activations, as its kernel reads them.
#pragma once

#include <span>

#include "cpu/plan/plan.hpp"

namespace cubemm::cpu {

class ActivationStager {
 public:
  ActivationStager() = default;
  ActivationStager(const ProductPlan& plan, uint8_t* workspace)
      : plan_(&plan), workspace_(workspace) {}

  /// A window at k = 0 resets the rows' bounds, unless the pass is being repeated for a huge row.
  Activations stage(const Operand& a, Window window);

  /// Whether a row turned out to be huge after part of it had been staged. All of such a row must
  /// be lowered alike, so the windows have to be staged again. See exponents.hpp.
  bool missed_a_huge_row() const { return missed_a_huge_row_; }
  /// Of each row so far, where anything has scales.
  std::span<int16_t> bounds(int64_t rows) const {
    return {reinterpret_cast<int16_t*>(workspace_ + plan_->workspace.row_bounds),
            static_cast<size_t>(rows)};
  }
  /// For dense int8, what to add to each row's sums for this window. Otherwise null.
  int32_t* row_offsets() const {
    if (!plan_->choice.has_integer_totals()) return nullptr;
    return reinterpret_cast<int32_t*>(workspace_ + plan_->workspace.row_offsets);
  }

 private:
  static constexpr int16_t kNoBound = -1;  // of a row that has not been read yet

  void convert(const Operand& rows, Window window, ActivationBlocks to);
  void copy_and_convert(const Operand& rows, Window window, ActivationBlocks to);
  void lower_huge_rows(std::span<int16_t> bounds, RowChunk& chunk);

  const ProductPlan* plan_ = nullptr;
  uint8_t* workspace_ = nullptr;
  bool missed_a_huge_row_ = false;
};

}  // namespace cubemm::cpu
