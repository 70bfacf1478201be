#pragma once

#include <span>
#include <string_view>

#include "cubemm/core/shape.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

/// Throws unless `out` has this shape and no two of its elements share memory.
void check_output(std::string_view name, const View& out, int64_t groups, int64_t rows,
                  int64_t cols, std::span<const BatchAxis> outer = {});

}  // namespace cubemm
