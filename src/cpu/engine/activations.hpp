// A tile's activations, as its kernel kernel reads them.
#pragma once

#include <span>
#include <vector>

#include "cpu/plan/kernel_choice.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/cpu/engine.hpp"

namespace cubemm::cpu {

/// What a kernel needs of its rows: inner products whole vectors, and streams contiguous elements.
enum class RowAccess : uint8_t { kPadded, kContiguous, kStrided };

/// Whether the kernels can read these activations where they lie.
bool stays_in_place(const KernelChoice& choice, RowAccess access, const Operand& a, Window window);

class ActivationStager {
 public:
  /// Starts on other rows.
  void reset(const KernelChoice& choice, int64_t rows);
  /// Takes one K window. Returns false if a row turns out to need lowering, in which case this
  /// window and those before it must be taken again.
  [[nodiscard]] bool stage(const KernelChoice& choice, RowAccess access, const Operand& a,
                           Window window);

  const Activations& activations() const { return activations_; }
  /// Of each row so far, where anything has scales. See exponents.hpp.
  std::span<const int16_t> bounds() const { return bounds_; }
  /// For int8: what to add to each row's totals for this window.
  const int32_t* row_offsets() const { return row_offsets_.data(); }

 private:
  static constexpr int16_t kNoBound = -1;  // of a row that has not been read yet

  void lay_out(const KernelChoice& choice, const Operand& rows, Window window, ActivationBlocks to);
  void update_bounds(const KernelChoice& choice, int64_t first_row, RowChunk& chunk);
  void gather_and_lay_out(const KernelChoice& choice, const Operand& rows, Window window,
                          ActivationBlocks to);

  Buffer memory_;
  Buffer gathered_;
  Activations activations_;
  std::vector<int16_t> bounds_;
  bool missed_a_lowering_ = false;
  std::vector<int32_t> row_offsets_;
};

}  // namespace cubemm::cpu
