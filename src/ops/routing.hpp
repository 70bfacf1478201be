#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace cubemm {

/// Slots sorted by expert. Slot s is choice s % k of token s / k, and each has a place in that
/// order.
struct Routing {
  static constexpr int32_t kSkipped = INT32_MAX;

  /// `ids` holds no negative number, and fewer than 2^31 numbers.
  Routing(std::span<const int64_t> ids, int64_t slots_per_token, int64_t experts)
      : top_k(slots_per_token), starts(experts + 1), places(ids.size()) {
    for (const int64_t id : ids) {
      if (id < experts) ++starts[id + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    tokens.resize(starts.back());
    std::vector<int32_t> next = starts;
    for (int32_t slot = 0, token = 0; slot < std::ssize(ids); ++token) {
      for (const int64_t id : ids.subspan(slot, top_k)) {
        const int32_t place = places[slot++] = id < experts ? next[id]++ : kSkipped;
        if (place != kSkipped) tokens[place] = token;
      }
    }
  }

  std::span<int32_t> places_of(int64_t token) {
    return std::span(places).subspan(token * top_k, top_k);
  }

  int64_t top_k;
  std::vector<int32_t> starts;  // each expert's first place, and then the end
  std::vector<int32_t> tokens;  // by place
  std::vector<int32_t> places;  // by slot, until a token's are sorted
};

}  // namespace cubemm
