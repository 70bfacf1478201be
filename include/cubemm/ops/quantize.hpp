#pragma once

#include "cubemm/core/buffer.hpp"
#include "cubemm/core/view.hpp"
#include "cubemm/cpu/context.hpp"

namespace cubemm {

/// Owns MX elements and scales, laid out as in a checkpoint.
class MxTensor {
 public:
  /// Uninitialised.
  MxTensor(DType format, int64_t groups, int64_t rows, int64_t k);
  // A copy would share the bytes, which can be written.
  MxTensor(MxTensor&&) = default;
  MxTensor& operator=(MxTensor&&) = default;

  const View& elements() const& { return elements_; }
  const View& scales() const& { return scales_; }
  /// A View cannot keep a temporary alive. Give the tensor a name first.
  const View& elements() const&& = delete;
  const View& scales() const&& = delete;

  operator Operand() const& { return {elements_, scales_}; }
  /// The operand of a temporary shares its memory.
  operator Operand() const&& { return Operand(elements_, scales_).owned_by(memory_); }

 private:
  std::shared_ptr<const Buffer> memory_;
  View elements_;
  View scales_;
};

/// Quantises floats in blocks of 32 along each row.
MxTensor quantize(const ConstView& x, DType format, ScaleRounding rounding = ScaleRounding::kFloor,
                  const Context& context = {});

/// The same into the caller's memory, whose rows must be contiguous. `elements` has the format.
void quantize(const ConstView& x, const View& elements, const View& scales,
              ScaleRounding rounding = ScaleRounding::kFloor, const Context& context = {});

/// Writes the values of an unpacked MX or GGUF tensor as floats.
void dequantize(const Operand& x, const View& out, const Context& context = {});

}  // namespace cubemm
