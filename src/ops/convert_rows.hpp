// Quantising and widening on every thread, once the arguments are checked.
#pragma once

#include "cubemm/core/view.hpp"

namespace cubemm {

/// `x` may have scales itself. int8 `elements` take float32 scales, as activations do.
void quantize_rows(Operand x, View elements, View scales, ScaleRounding rounding);

void dequantize_rows(const Operand& x, const View& out);

}  // namespace cubemm
