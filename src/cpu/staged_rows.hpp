// A tile's activations, converted for its kernel family.
#pragma once

#include <vector>

#include "cpu/route.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/cpu/engine.hpp"

namespace cubemm::cpu {

class StagedRows {
 public:
  /// Converts one K window. The ranges and offsets cover every window since the one at k = 0.
  void stage(const Route& route, SumOrder order, const Operand& a, Window window);

  LaidOut item(int64_t index) const {
    return {first_.data + index * item_bytes_, first_.row_stride, first_.block_stride};
  }
  /// Where anything has scales.
  const std::vector<ExponentRange>& row_ranges() const { return row_ranges_; }
  ExponentRange range() const { return range_; }
  /// For int8: what to add to each row's totals.
  const int32_t* row_offsets(int64_t item) const {
    return row_offsets_.data() + item * item_offsets_;
  }

 private:
  void lay_out(const Route& route, const Operand& rows, Window window, LaidOut to,
               int32_t* offsets);
  void gather_and_lay_out(const Route& route, const Operand& rows, Window window, LaidOut to,
                          int32_t* offsets);

  Buffer memory_;
  Buffer gathered_;
  LaidOut first_;
  // 0 where every item has the same rows.
  int64_t item_bytes_ = 0;
  int64_t item_offsets_ = 0;
  std::vector<ExponentRange> row_ranges_;
  ExponentRange range_;
  std::vector<int32_t> row_offsets_;
};

}  // namespace cubemm::cpu
