#include "cpu/common/memory.h"

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "cpu/common/threads.h"
#include "cpu/common/tuning.h"

namespace detection_ops::cpu {

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < tuning::kHugePagesMinBytes) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto left = static_cast<size_t>(bytes);
  // Only advice: where the system has no huge pages, this fails and nothing is lost.
  if (std::align(page, page, data, left)) madvise(data, left / page * page, MADV_HUGEPAGE);
#endif
}

void touch_huge_pages(void* data, int64_t bytes) {
  if (bytes < tuning::kHugePagesMinBytes) return;
  for_each_task(ceil_div(bytes, tuning::kHugePage),
                [&](int64_t page) { static_cast<char*>(data)[page * tuning::kHugePage] = 0; });
}

}  // namespace detection_ops::cpu
