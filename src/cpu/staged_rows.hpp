// A tile's activations, as its kernel family reads them.
#pragma once

#include <vector>

#include "cpu/route.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/cpu/engine.hpp"

namespace cubemm::cpu {

/// What a kernel needs of its rows: inner products whole vectors, and streams contiguous elements.
enum class RowAccess : uint8_t { kPadded, kContiguous, kStrided };

/// Whether the kernels can read these activations where they lie.
bool stays_in_place(const Route& route, RowAccess access, const Operand& a, Window window);

/// Converts a window of the rows for a route that is not dense, and returns their range.
ExponentRange lay_out_scaled(const Route& route, const Operand& rows, Window window, LaidOut to);

class StagedRows {
 public:
  /// Takes one K window. The range covers every window since the one at k = 0.
  void stage(const Route& route, RowAccess access, const Operand& a, Window window);

  const Activations& activations() const { return activations_; }
  /// Where anything has scales.
  ExponentRange range() const { return range_; }
  /// For int8: what to add to each row's totals for this window.
  const int32_t* row_offsets() const { return row_offsets_.data(); }

 private:
  void lay_out(const Route& route, const Operand& rows, Window window, LaidOut to);
  void gather_and_lay_out(const Route& route, const Operand& rows, Window window, LaidOut to);

  Buffer memory_;
  Buffer gathered_;
  Activations activations_;
  ExponentRange range_;
  std::vector<int32_t> row_offsets_;
};

}  // namespace cubemm::cpu
