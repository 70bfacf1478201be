#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace cubemm {

/// Slots sorted by expert. Slot s is choice s % k of token s / k, and each has a place in that
/// order.
struct Routing {
  static constexpr int32_t kSkipped = INT32_MAX;

  struct Choice {
    int32_t place;
    int32_t slot;
    auto operator<=>(const Choice&) const = default;
  };

  /// `ids` holds no negative number, and fewer than 2^31 numbers.
  Routing(std::span<const int64_t> ids, int64_t top_k, int64_t experts)
      : starts(experts + 1), choices(ids.size()) {
    for (const int64_t id : ids) {
      if (id < experts) ++starts[id + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    tokens.resize(starts.back());
    std::vector<int32_t> next = starts;
    for (int32_t slot = 0; slot < std::ssize(ids); ++slot) {
      const int32_t place = ids[slot] < experts ? next[ids[slot]]++ : kSkipped;
      choices[slot] = {place, slot};
      if (place != kSkipped) tokens[place] = static_cast<int32_t>(slot / top_k);
    }
    for (auto first = choices.begin(); first != choices.end(); first += top_k) {
      std::sort(first, first + top_k);
    }
  }

  std::vector<int32_t> starts;  // each expert's first place, and then the end
  std::vector<int32_t> tokens;  // by place
  std::vector<Choice> choices;  // [token][k], in the order of their places
};

}  // namespace cubemm
