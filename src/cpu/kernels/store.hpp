// The epilogue: from totals to the caller's rows.
#pragma once

#include "cpu/kernels/activation.hpp"
#include "cpu/kernels/convert.hpp"

namespace cubemm::cpu {
namespace {

/// Stores `result(row, col, to, bytes)` in each vector of the output, of which `bytes` exist.
template <DType kType, class Result>
CUBEMM_INLINE void store_rows(const StoreJob& job, Result result) {
  constexpr int64_t kBytes = storage_bytes(kType, kLanes);
  const View out = job.out;
  const int32_t* const index = job.out_rows;
  const int64_t last_bytes = storage_bytes(kType, out.cols % kLanes);
  uint8_t* matrix = out.data;
  for (int64_t row = 0, in_group = 0; row < out.groups * out.rows; ++row) {
    uint8_t* to = matrix + (index != nullptr ? index[row] : in_group) * out.row_stride;
    if (++in_group == out.rows) {
      in_group = 0;
      matrix += out.group_stride;
    }
    int64_t col = 0;
    for (; col + kLanes <= out.cols; col += kLanes, to += kBytes) {
      store_floats<kType>(to, result(row, col, to, kBytes));
    }
    if (last_bytes != 0) {
      store_first(to, narrowed<kType>(result(row, col, to, last_bytes)), last_bytes);
    }
  }
}

/// Adds a row's parts of a split K, from the last to the first.
CUBEMM_INLINE F32 sum_at(const Totals& totals, int terms, int64_t row, int64_t col) {
  const float* first = totals.data + row * terms * totals.stride + col;
  F32 sum = load<F32>(first + (terms - 1) * totals.stride);
  for (int term = terms - 2; term >= 0; --term) sum += load<F32>(first + term * totals.stride);
  return sum;
}

CUBEMM_INLINE F32 biased_at(const Totals& totals, int terms, int64_t row, int64_t col) {
  const F32 sum = sum_at(totals, terms, row, col);
  return totals.bias != nullptr ? sum + load<F32>(totals.bias + col) : sum;
}

CUBEMM_INLINE U32 integers_at(const StoreJob& job, int64_t row, int64_t col) {
  U32 sum{};
  const float* first = job.totals.data + row * job.terms * job.totals.stride + col;
  for (int term = 0; term < job.terms; ++term) sum += load<U32>(first + term * job.totals.stride);
  return sum;
}

template <DType kType>
void store_gated(const StoreJob& shared_job) {
  const StoreJob job = shared_job;
  store_rows<kType>(job, [&](int64_t row, int64_t col, const uint8_t*, int64_t) CUBEMM_LAMBDA {
    if (job.gate.gating == Gating::kSquaredRelu) {
      const F32 positive = activate(Activation::kRelu, biased_at(job.totals, job.terms, row, col));
      return positive * positive;
    }
    if (!job.gate.is_interleaved) {
      return apply_gate(job.gate, biased_at(job.totals, job.terms, row, col),
                        biased_at(job.up, job.terms, row, col));
    }
    const F32 first = biased_at(job.totals, job.terms, row, 2 * col);
    const F32 second = biased_at(job.totals, job.terms, row, 2 * col + kLanes);
    return apply_gate(job.gate, shuffle<EveryOther<0>>(first, second),
                      shuffle<EveryOther<1>>(first, second));
  });
}

template <DType kType>
void store_any(const StoreJob& shared_job) {
  const StoreJob job = shared_job;
  store_rows<kType>(
      job, [&](int64_t row, int64_t col, const uint8_t* old, int64_t bytes) CUBEMM_LAMBDA {
        const bool is_integer = job.is_integer;
        F32 x = job.epilogue.alpha * (is_integer ? to_float(as<I32>(integers_at(job, row, col)))
                                                 : sum_at(job.totals, job.terms, row, col));
        if (job.totals.bias != nullptr) {
          const F32 bias = load<F32>(job.totals.bias + col);
          x += is_integer ? to_float(as<I32>(bias)) : bias;
        }
        if (job.epilogue.beta != 0) {
          const U32 padded = load_first(old, bytes);
          x = multiply_add(splat<F32>(job.epilogue.beta), widen_floats<kType>(&padded), x);
        }
        return activate(job.epilogue.activation, x);
      });
}

/// Unsigned arithmetic wraps on the way to a result that the caller has checked will fit.
inline void store_integers(const StoreJob& shared_job) {
  const StoreJob job = shared_job;
  const auto alpha = static_cast<uint32_t>(static_cast<int32_t>(job.epilogue.alpha));
  const auto beta = static_cast<uint32_t>(static_cast<int32_t>(job.epilogue.beta));
  const bool has_no_epilogue = job.epilogue == Epilogue{} && job.totals.bias == nullptr;
  store_rows<DType::kFloat32>(
      job, [&](int64_t row, int64_t col, const uint8_t* old, int64_t bytes) CUBEMM_LAMBDA {
        U32 x = integers_at(job, row, col);
        if (has_no_epilogue) return as<F32>(x);
        x *= alpha;
        if (job.totals.bias != nullptr) x += load<U32>(job.totals.bias + col);
        if (beta != 0) x += beta * load_first(old, bytes);
        return as<F32>(job.epilogue.activation == Activation::kRelu ? max(as<I32>(x), I32{})
                                                                    : as<I32>(x));
      });
}

inline void add_rows(const Totals& shared_totals, Scatter scatter, const View& shared_sums) {
  const Totals totals = shared_totals;
  const View sums = shared_sums;
  for (int64_t row = 0; row < sums.rows; ++row) {
    uint8_t* to = sums.data + scatter.rows[row] * sums.row_stride;
    const auto weight = splat<F32>(scatter.weights[row]);
    for (int64_t col = 0; col < sums.cols; col += kLanes, to += kVectorBytes) {
      store(to, multiply_add(biased_at(totals, 1, row, col), weight, load<F32>(to)));
    }
  }
}

inline void store_totals(const StoreJob& job) {
  if (job.out.type == DType::kInt32) return store_integers(job);
  with_type<is_float>(job.out.type, [&]<DType kType>() {
    if (job.gate.gating != Gating::kNone) return store_gated<kType>(job);
    if (job.is_integer || job.terms > 1 || job.epilogue != Epilogue{}) {
      return store_any<kType>(job);
    }
    const Totals totals = job.totals;
    store_rows<kType>(job, [&](int64_t row, int64_t col, const uint8_t*, int64_t) {
      return biased_at(totals, 1, row, col);
    });
  });
}

}  // namespace
}  // namespace cubemm::cpu
