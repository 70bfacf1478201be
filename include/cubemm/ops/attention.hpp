// Scaled dot-product attention, which never stores more than a block of the scores.
#pragma once

#include <optional>

#include "cubemm/core/view.hpp"
#include "cubemm/cpu/context.hpp"

namespace cubemm {

struct AttentionOptions {
  /// Multiplies q k^T. By default 1 / sqrt(D).
  std::optional<float> scale{};
  /// [T, S] or [H, T, S], added to the scaled scores. -infinity hides a key.
  std::optional<ConstView> mask{};
  /// The queries are the last T of the S positions, and each sees no later key.
  bool is_causal = false;
  /// Each query sees no key that is this many positions before it, or more.
  std::optional<int64_t> window{};
  /// [1, H]: for each head, one more score in the softmax, which has no value.
  std::optional<ConstView> sinks{};
};

/// out [H, T, Dv] = softmax(q [H, T, D] k^T) v, for k [Hkv, S, D] and v [Hkv, S, Dv]. Each run of
/// H / Hkv heads shares one head of k and v. All are float types, and nothing is rounded to less
/// than float32. A query that sees no key gives zeros.
void attention(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
               const AttentionOptions& options = {}, const Context& context = {});

}  // namespace cubemm
