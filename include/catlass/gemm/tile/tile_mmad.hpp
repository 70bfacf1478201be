// The include path that the TileMmad document uses. The code is cubemm's own.
#pragma once

#include "cubemm/ascend.hpp"
