#pragma once

#include "cubemm/core/buffer.hpp"
#include "cubemm/device/operand_argument.hpp"

namespace cubemm {

/// Owns MX elements and scales, laid out as in a checkpoint.
class MxTensor {
 public:
  /// Uninitialised.
  MxTensor(DType format, int64_t groups, int64_t rows, int64_t k);

  const View& elements() const& { return elements_; }
  const View& scales() const& { return scales_; }
  operator Operand() const& { return {elements_, scales_}; }
  /// A view of a temporary would dangle. Give the tensor a name first.
  const View& elements() const&& = delete;
  const View& scales() const&& = delete;
  operator Operand() const&& = delete;

 private:
  Buffer memory_;
  View elements_;
  View scales_;
};

/// Quantises floats in blocks of 32 along each row.
MxTensor quantize(const ConstView& x, DType format, ScaleRounding rounding = ScaleRounding::kFloor);

/// The same into the caller's memory, whose rows must be contiguous. `elements` has the format.
void quantize(const ConstView& x, const View& elements, const View& scales,
              ScaleRounding rounding = ScaleRounding::kFloor);

/// Writes the values of an unpacked MX tensor as floats.
void dequantize(const OperandArgument& x, const View& out);

}  // namespace cubemm
