// Argument checks that the operations share. Each names the argument, its value and what it needs.
#pragma once

#include <string_view>

#include "cubemm/core/view.hpp"

namespace cubemm {

void check_shape(std::string_view name, const ConstView& view, int64_t groups, int64_t rows,
                 int64_t cols);
void check_float(std::string_view name, const ConstView& view);
void check_mx(std::string_view name, DType type);
void check_unpacked(std::string_view name, const Operand& operand);

/// A float view of this shape in which no two elements share memory.
void check_output(std::string_view name, const View& out, int64_t groups, int64_t rows,
                  int64_t cols);

}  // namespace cubemm
