// Products with dense or MX weights. docs/contract.md says what their results guarantee.
#pragma once

#include <optional>
#include <span>

#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

struct LinearOptions {
  /// [1, N], or [G, N] for `grouped_linear`: int32 for int8 operands, and a float type otherwise.
  std::optional<ConstView> bias{};
  /// Rounds x first: to an MX format, or with kInt8 to int8 with an fp32 scale per 32 elements.
  std::optional<DType> activations{};
  Epilogue epilogue{};
};

/// out [M, N] = epilogue(x [M, K] * w [N, K]^T + bias).
void linear(const Operand& x, const Operand& w, const View& out, const LinearOptions& options = {});

/// Rows ends[g - 1] to ends[g] of x [M, K] go through group g of w [G, N, K] into out [M, N].
/// Rows past the last end are zero.
void grouped_linear(const Operand& x, const Operand& w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options = {});

/// The same with each group's [N, K] weights stored apart, in any formats.
void grouped_linear(const Operand& x, std::span<const Operand> w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options = {});

/// One of several products that share nothing but the threads.
struct LinearGroup {
  Operand x;
  Operand w;
  View out;
  std::optional<ConstView> bias{};
  Epilogue epilogue{};
};

/// Groups that each have their own M, N, K and types.
void grouped_linear(std::span<const LinearGroup> groups, std::optional<DType> activations = {});

}  // namespace cubemm
