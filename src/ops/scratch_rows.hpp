// Views that share one workspace.
#pragma once

#include <utility>
#include <vector>

#include "core/workspace.hpp"
#include "cpu/pack/panel.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

/// Contiguous rows, each padded to a multiple of `unit` elements.
inline View padded_rows(uint8_t* memory, DType type, int64_t rows, int64_t cols,
                        int64_t unit = kScaleBlock) {
  return view(memory, type, 1, rows, round_up(cols, unit)).slice(0, 0, rows, cols);
}

class ScratchRows {
 public:
  explicit ScratchRows(std::pmr::memory_resource* host) : memory_(host, Workspace::Use::kCall) {}

  /// Gives `rows` the shape of padded_rows.
  void add(View& rows, DType type, int64_t count, int64_t cols, int64_t unit = kScaleBlock) {
    rows = padded_rows(nullptr, type, count, cols, unit);
    offsets_.emplace_back(&rows, bytes_);
    bytes_ += round_up(count * rows.row_stride, cpu::kCacheLine);
  }

  /// Gives each of them its memory.
  void allocate() {
    uint8_t* memory = memory_.reserve(bytes_);
    for (const auto& [rows, offset] : offsets_) rows->data = memory + offset;
  }

 private:
  Workspace memory_;
  std::vector<std::pair<View*, int64_t>> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace cubemm
