// The largest sizes, and whether a view or an operand is well formed.
#pragma once

#include <cstdint>
#include <string_view>

#include "cubemm/core/view.hpp"

namespace cubemm {

/// The longest sum that the kernels' test for overflow allows for.
inline constexpr int64_t kMaxK = int64_t{1} << 26;
/// Keeps every count of tiles and bytes far from overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 44;
inline constexpr size_t kMaxBatchAxes = 16;

/// Throws ValueError for a shape that is negative or has more than kMaxElements elements.
void check_size(std::string_view name, int64_t groups, int64_t rows, int64_t cols);

/// Throws ValueError unless `view` has this shape, within the limits, and memory for it.
void check_shape(std::string_view name, const ConstView& view, int64_t groups, int64_t rows,
                 int64_t cols);

/// Throws unless a product can take rows of this type and length.
void check_row_type(std::string_view name, DType type, int64_t k);

/// Throws unless `operand` has such rows, within the limits, with scales that match.
void check_operand(std::string_view name, const Operand& operand);

}  // namespace cubemm
