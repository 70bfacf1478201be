// A tile's activations, as its kernel family reads them.
#pragma once

#include <span>
#include <vector>

#include "cpu/route.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/cpu/engine.hpp"

namespace cubemm::cpu {

/// What a kernel needs of its rows: inner products whole vectors, and streams contiguous elements.
enum class RowAccess : uint8_t { kPadded, kContiguous, kStrided };

/// Whether the kernels can read these activations where they lie.
bool stays_in_place(const Route& route, RowAccess access, const Operand& a, Window window);

class StagedRows {
 public:
  /// Starts on other rows.
  void reset(const Route& route, int64_t rows);
  /// Takes one K window. Returns false if a row turns out to need lowering, in which case this
  /// window and those before it must be taken again.
  [[nodiscard]] bool stage(const Route& route, RowAccess access, const Operand& a, Window window);

  const Activations& activations() const { return activations_; }
  /// Of each row so far, where anything has scales. See exponents.hpp.
  std::span<const int16_t> peaks() const { return peaks_; }
  /// For int8: what to add to each row's totals for this window.
  const int32_t* row_offsets() const { return row_offsets_.data(); }

 private:
  static constexpr int16_t kNoPeak = -1;  // of a row that has not been read yet

  void lay_out(const Route& route, const Operand& rows, Window window, LaidOut to);
  void update_peaks(const Route& route, int64_t first_row, RowChunk& chunk);
  void gather_and_lay_out(const Route& route, const Operand& rows, Window window, LaidOut to);

  Buffer memory_;
  Buffer gathered_;
  Activations activations_;
  std::vector<int16_t> peaks_;
  bool missed_a_lowering_ = false;
  std::vector<int32_t> row_offsets_;
};

}  // namespace cubemm::cpu
