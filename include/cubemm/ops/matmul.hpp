// Dense products. docs/contract.md says what their results guarantee.
#pragma once

#include <optional>
#include <span>

#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/shape.hpp"
#include "cubemm/core/view.hpp"
#include "cubemm/cpu/context.hpp"

namespace cubemm {

struct MatmulOptions {
  /// [1, N]: int32 for int8 operands, and a float type otherwise.
  std::optional<ConstView> bias{};
  Epilogue epilogue{};
  /// Batch axes beyond the views' own groups.
  std::span<const BatchAxis> outer{};
};

/// out [G, M, N] = epilogue(a [G, M, K] * b [G, K, N] + bias). An operand with one group is
/// broadcast. `transposed()` gives the transposes.
void matmul(const ConstView& a, const ConstView& b, const View& out,
            const MatmulOptions& options = {}, const Context& context = {});

/// Splits K: group g of out [G, M, N] is the product of a [M, K] and b [K, N] over ends[g - 1] to
/// ends[g]. This is the weight gradient of `grouped_linear`.
void grouped_matmul(const ConstView& a, const ConstView& b, std::span<const int64_t> ends,
                    const View& out, const Epilogue& epilogue = {}, const Context& context = {});

}  // namespace cubemm
