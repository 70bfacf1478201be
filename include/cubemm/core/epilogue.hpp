#pragma once

#include <cstdint>
#include <limits>

namespace cubemm {

/// kGelu is the exact form, x * Phi(x).
enum class Activation : uint8_t { kNone, kRelu, kGelu, kSilu };

/// c = activation(alpha * a b^T + bias + beta * c). With beta = 0, c is never read.
struct Epilogue {
  Activation activation = Activation::kNone;
  float alpha = 1;
  float beta = 0;

  bool operator==(const Epilogue&) const = default;
};

/// How an expert turns its first product into the input of its second. Those with a gate first cap
/// it at the limit, and clamp up to +-limit.
enum class Gating : uint8_t {
  kNone,
  kSwiGlu,       // silu(gate) * up
  kGptOss,       // gate * sigmoid(1.702 gate) * (up + 1)
  kGeGlu,        // gelu(gate) * up, with GELU's tanh form
  kSquaredRelu,  // relu(up)^2, with no gate
};

inline constexpr float kGptOssSlope = 1.702F;
/// GELU's tanh form is x sigmoid(a x + b x^3), since (1 + tanh(u)) / 2 is sigmoid(2u).
inline constexpr float kTanhGeluLinear = 1.59576912F;  // 2 sqrt(2 / pi)
inline constexpr float kTanhGeluCubic = kTanhGeluLinear * 0.044715F;

struct Gate {
  Gating gating = Gating::kNone;
  float limit = std::numeric_limits<float>::infinity();
  /// Whether gate and up rows alternate in one matrix.
  bool is_interleaved = false;

  /// Consecutive rows of the weights that feed one output.
  constexpr int64_t rows_per_output() const { return is_interleaved ? 2 : 1; }
};

/// Sends row i of a result to row `rows[i]` of the output.
struct Scatter {
  const int32_t* rows = nullptr;
  /// If set, row i is multiplied by `weights[i]` and added to what is there. The output is then
  /// float32, with rows that are padded to whole blocks, and one thread must compute all of it.
  const float* weights = nullptr;

  explicit operator bool() const { return rows != nullptr; }
  Scatter from(int64_t row) const {
    return {rows != nullptr ? rows + row : rows, weights != nullptr ? weights + row : weights};
  }
};

}  // namespace cubemm
