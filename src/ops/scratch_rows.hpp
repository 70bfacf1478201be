// Views that share one buffer, which outlives the call.
#pragma once

#include <utility>
#include <vector>

#include "cpu/pack/panel.hpp"
#include "cubemm/core/view.hpp"
#include "ops/scratch_pool.hpp"

namespace cubemm {

/// Contiguous rows, each padded to a multiple of `unit` elements.
inline View padded_rows(uint8_t* memory, DType type, int64_t rows, int64_t cols,
                        int64_t unit = kMxBlock) {
  return view(memory, type, 1, rows, round_up(cols, unit)).slice(0, 0, rows, cols);
}

class ScratchRows {
 public:
  ScratchRows() = default;
  ~ScratchRows() { return_scratch(std::move(memory_)); }
  ScratchRows(const ScratchRows&) = delete;
  ScratchRows& operator=(const ScratchRows&) = delete;

  /// Gives `rows` the shape of padded_rows.
  void add(View& rows, DType type, int64_t count, int64_t cols, int64_t unit = kMxBlock) {
    rows = padded_rows(memory_.data(), type, count, cols, unit);
    offsets_.emplace_back(&rows, bytes_);
    bytes_ += round_up(count * rows.row_stride, cpu::kCacheLine);
  }

  /// Gives each of them its memory.
  void allocate() {
    memory_ = take_scratch(bytes_);
    for (const auto& [rows, offset] : offsets_) rows->data = memory_.data() + offset;
  }

 private:
  Buffer memory_;
  std::vector<std::pair<View*, int64_t>> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace cubemm
