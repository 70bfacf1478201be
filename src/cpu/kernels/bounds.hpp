// Finds and lowers huge values. exponents.hpp says why.
#pragma once

#include "cpu/exponents.hpp"
#include "cpu/kernels/convert.hpp"

namespace cubemm::cpu {
namespace {

/// The bound of float32 or bf16 values, which fill the lanes of Bits.
template <class Bits, class SignedBits>
int bound_of_floats(const uint8_t* values, int blocks) {
  constexpr int kLaneBits = 8 * sizeof(Bits{}[0]);
  constexpr int kMantissaBits = kLaneBits - 9;
  SignedBits largest{};
  for (int byte = 0; byte < blocks * kScaleBlock * kLaneBits / 8; byte += kVectorBytes) {
    // One more in the exponent carries infinity and NaN into the sign, and out of the maximum.
    const Bits raised = (load<Bits>(values + byte) & ~Bits{} >> 1) + (1 << kMantissaBits);
    largest = max(largest, as<SignedBits>(raised));
  }
  return max((reduce_max(largest)[0] >> kMantissaBits) - kFloatBias, 0);
}

inline int bound_of_scaled_row(const RowChunk& chunk, int row) {
  const int first = row * chunk.row_blocks;
  if (chunk.type == DType::kInt8) {
    constexpr int kUnitBits = 7;
    int32_t largest = 0;  // scales are positive, so their bits are in order
    for (int block = first; block < first + chunk.row_blocks; ++block) {
      largest = max(largest, load<int32_t>(chunk.scale_codes + sizeof(float) * block));
    }
    if (largest >= kFloatInfinity) return kNanBound;
    return max((largest >> kFloatMantissaBits) - kFloatBias + 1 + kUnitBits, 0);
  }
  int largest = 0;
  for (int block = first; block < first + chunk.row_blocks; ++block) {
    largest = max<int>(largest, chunk.scale_codes[block]);
  }
  return bound_of_scale(chunk.type, largest);
}

/// The bound of some blocks of a chunk of floats.
inline int bound_of_blocks(const RowChunk& chunk, int first, int count) {
  constexpr int kHalfBound = 16;
  if (chunk.type == DType::kFloat16) return kHalfBound;
  if (chunk.type == DType::kBFloat16) {
    return bound_of_floats<U16, I16>(chunk.codes + 2 * kScaleBlock * first, count);
  }
  return bound_of_floats<U32, I32>(
      reinterpret_cast<const uint8_t*>(chunk.values + kScaleBlock * first), count);
}

inline void find_bounds(const RowChunk& chunk, int16_t* bounds) {
  const int shared = is_float(chunk.type) ? bound_of_blocks(chunk, 0, chunk.blocks()) : 0;
  for (int row = 0; row < chunk.rows; ++row) {
    const int bound = !is_float(chunk.type) ? bound_of_scaled_row(chunk, row)
                      : is_huge(shared)
                          ? bound_of_blocks(chunk, row * chunk.row_blocks, chunk.row_blocks)
                          : shared;
    bounds[row] = static_cast<int16_t>(bound);
  }
}

/// float16 is never huge.
inline void lower_row(RowChunk& chunk, int row) {
  constexpr float kFactor = power_of_two(-kLowering);
  for (int block = row * chunk.row_blocks; block < (row + 1) * chunk.row_blocks; ++block) {
    if (is_float(chunk.type)) {
      with_type<is_float>(chunk.type, [&]<DType kType>() CUBEMM_LAMBDA {
        uint8_t* values = kType == DType::kFloat32 ? bytes_of(chunk.values) : chunk.codes;
        for (int i = block * kScaleBlock; i < (block + 1) * kScaleBlock; i += kLanes) {
          uint8_t* at = values + storage_bytes(kType, i);
          store_floats<kType>(at, widen_floats<kType>(at) * kFactor);
        }
      });
    } else if (chunk.type == DType::kInt8) {
      uint8_t* scale = chunk.scale_codes + sizeof(float) * block;
      store(scale, load<float>(scale) * kFactor);
    } else {
      chunk.scale_codes[block] = static_cast<uint8_t>(max(chunk.scale_codes[block] - kLowering, 0));
    }
  }
}

inline bool is_finite(const ConstView& matrix) {
  const uint32_t exponent_fields = matrix.type == DType::kFloat32 ? 0x7f800000 : 0x7f807f80;
  const int64_t bytes = storage_bytes(matrix.type, matrix.cols);
  U16 largest{};
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const uint8_t* values = matrix.data + row * matrix.row_stride;
    for (int64_t byte = 0; byte < bytes; byte += kVectorBytes) {
      const U32 bits = load_first(values + byte, min<int64_t>(bytes - byte, kVectorBytes));
      largest = max(largest, as<U16>(bits & exponent_fields));
    }
  }
  return reduce_max(largest)[0] != kFloatInfinity >> 16;
}

}  // namespace
}  // namespace cubemm::cpu
