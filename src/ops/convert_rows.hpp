// Quantising and widening on every thread, once the arguments are checked.
#pragma once

#include "cpu/machine.hpp"

namespace cubemm {

/// `x` may have scales itself. int8 `elements` take float32 scales, as activations do.
void quantize_rows(Operand x, View elements, View scales, ScaleRounding rounding,
                   const cpu::Machine& machine);

void dequantize_rows(const Operand& x, const View& out, const cpu::Machine& machine);

}  // namespace cubemm
