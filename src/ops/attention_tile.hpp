// One tile of attention: some queries of some heads that share their keys.
#pragma once

#include "cpu/machine.hpp"
#include "cubemm/core/shape.hpp"
#include "cubemm/ops/attention.hpp"

namespace cubemm {

/// A checked call.
struct Attention {
  ConstView q;
  ConstView k;
  ConstView v;
  View out;
  const AttentionOptions& options;
  float scale;
};

void attend(const Attention& all, int64_t kv_head, Span heads, Span queries,
            const cpu::Machine& machine);

}  // namespace cubemm
