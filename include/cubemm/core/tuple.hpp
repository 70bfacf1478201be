// The Ascend documents' shapes and coordinates, which are plain tuples.
#pragma once

#include <cstdint>
#include <tuple>

namespace cubemm {

template <class... Extents>
using Shape = std::tuple<Extents...>;
template <class... Indices>
using Coord = std::tuple<Indices...>;

template <size_t kIndex, class... Elements>
constexpr auto Get(const std::tuple<Elements...>& tuple) {
  return std::get<kIndex>(tuple);
}

template <class... Extents>
constexpr auto MakeShape(Extents... extents) {
  return std::tuple{static_cast<int64_t>(extents)...};
}

template <class... Indices>
constexpr auto MakeCoord(Indices... indices) {
  return MakeShape(indices...);
}

using Shape2 = Shape<int64_t, int64_t>;
using Shape3 = Shape<int64_t, int64_t, int64_t>;
using Shape4 = Shape<int64_t, int64_t, int64_t, int64_t>;
using Shape6 = Shape<int64_t, int64_t, int64_t, int64_t, int64_t, int64_t>;

}  // namespace cubemm
