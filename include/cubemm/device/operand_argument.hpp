#pragma once

#include <concepts>

#include "cubemm/core/view.hpp"

namespace cubemm {

/// An Operand as a function's parameter. A temporary MxTensor or PackedWeights does not convert to
/// an Operand, which could outlive it, but does convert to this, since it lasts for the call.
struct OperandArgument : Operand {
  using Operand::Operand;

  template <class Source>
    requires std::convertible_to<const Source&, Operand>
  OperandArgument(const Source& source) : Operand(source) {}
};

}  // namespace cubemm
