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

/// How an expert turns two sums, gate and up, into one output. Both first cap gate at the limit
/// and clamp up to +-limit.
enum class Gating : uint8_t {
  kNone,
  kSwiGlu,  // silu(gate) * up; the weights hold all gate rows, then all up rows
  kGptOss,  // gate * sigmoid(1.702 gate) * (up + 1); gate and up rows alternate
};

struct Gate {
  Gating gating = Gating::kNone;
  float limit = std::numeric_limits<float>::infinity();
  /// kSwiGlu: b and the bias show the gate rows, and each one's up row lies this many further on.
  int64_t up_offset = 0;

  /// Consecutive rows of b that feed one output.
  int64_t rows_per_output() const { return gating == Gating::kGptOss ? 2 : 1; }
};

/// Adds row i of a result, times `weights[i]`, to row `rows[i]` of the output. The output is
/// float32, with rows that are padded to whole blocks, and one thread must compute all of it.
struct Scatter {
  const int32_t* rows = nullptr;
  const float* weights = nullptr;

  explicit operator bool() const { return rows != nullptr; }
};

}  // namespace cubemm
