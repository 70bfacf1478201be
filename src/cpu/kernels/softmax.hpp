// One step of the running softmax that attention keeps for each query.
#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/activation.hpp"

namespace cubemm::cpu {
namespace {

inline void softmax_step(const SoftmaxJob& shared_job) {
  const SoftmaxJob job = shared_job;
  constexpr float kHidden = -__builtin_inff();
  const auto scale = splat<F32>(job.scale);
  for (int64_t row = 0; row < job.rows; ++row) {
    float* scores = job.scores.data + row * job.scores.stride;
    const float* mask = job.mask + row % job.mask_rows * job.scores.stride;
    auto largest = splat<F32>(job.largest[row]);
    I32 is_nan{};
    for (int64_t col = 0; col < job.cols; col += kLanes) {
      const auto added = load<F32>(mask + col);
      const F32 score =
          added == kHidden ? added : multiply_add(load<F32>(scores + col), scale, added);
      store(scores + col, score);
      largest = max(score, largest);
      is_nan |= score != score;  // NOLINT(misc-redundant-expression)
    }
    largest = reduce_max(largest);

    // While a row has seen no key, each difference is NaN, for which `decay` gives 0.
    F32 total{};
    for (int64_t col = 0; col < job.cols; col += kLanes) {
      const F32 weight = decay(load<F32>(scores + col) - largest);
      store(scores + col, weight);
      total += weight;
    }
    const bool is_undefined = reduce_min(is_nan)[0] != 0 || largest[0] == -kHidden;
    total = is_undefined ? as<F32>(splat<I32>(kFloatNan))
                         : reduce(total, [](F32 a, F32 b) { return a + b; });
    if (largest[0] != job.largest[row]) {
      const F32 factor = decay(job.largest[row] - largest);
      float* sums = job.sums.data + row * job.sums.stride;
      for (int64_t col = 0; col < job.sums.stride; col += kLanes) {
        store(sums + col, load<F32>(sums + col) * factor);
      }
      job.totals[row] *= factor[0];
      job.largest[row] = largest[0];
    }
    job.totals[row] += total[0];
  }
}

}  // namespace
}  // namespace cubemm::cpu
