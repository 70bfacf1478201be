#pragma once

#include <cstdint>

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

}  // namespace cubemm
