// A detector's post-processing, one image a task. Most of the time goes to filtering the scores.
//
// Candidates are taken best first, and each is tested against its group's kept boxes, so the work
// stops with the last detection. That is quadratic in those boxes. Once they are many, the rest go
// in batches through `nms`, which has a BVH.
#include <vector>

#include "cpu/boxes/box_list.h"
#include "cpu/boxes/candidate_queue.h"
#include "cpu/boxes/solve.h"
#include "cpu/common/threads.h"

namespace detection_ops::cpu {
namespace {

// Scores are stored as S. The memory is reused from image to image.
template <typename Geometry, typename S>
class ImageNms {
 public:
  // Returns the indices of the image's detections.
  const std::vector<uint32_t>& run(const MulticlassNms& problem, int image) {
    detections_.clear();
    if (problem.rows == 0 || problem.classes == 0) return detections_;
    queue_.start(problem, image);
    suppress_one_by_one(problem, image);
    while (!is_done(problem)) suppress_batch(problem, image);
    return detections_;
  }

 private:
  int detected() const { return static_cast<int>(detections_.size()); }

  bool is_done(const MulticlassNms& problem) {
    return detected() == problem.max_detections || !queue_.has_next();
  }

  // Gives up once batches would be quicker.
  void suppress_one_by_one(const MulticlassNms& problem, int image) {
    const auto overlap = Geometry::from(problem.rule);
    kept_.resize(problem.class_agnostic ? 1 : problem.classes);
    for (BoxList<Geometry>& kept : kept_) kept.clear();
    for (int longest = 0; !is_done(problem);) {
      const bool batches = longest >= tuning::kBatchMinKept && forecast(problem) >= detected();
      if (variants::bvh.wanted(batches)) return;
      const uint32_t index = queue_.pop();
      const typename Geometry::Shape box = problem.box(overlap, image, index);
      BoxList<Geometry>& kept = kept_[problem.group_of(index)];
      if (kept.find_suppressor(overlap, box, {0, kept.size()}) >= 0) continue;
      kept.add(overlap, box);
      longest = max(longest, kept.size());
      detections_.push_back(index);
    }
  }

  // The candidates still to be reached, if they survive at the rate so far. That rate tends to
  // fall, so at least as many are expected as have been suppressed.
  int64_t forecast(const MulticlassNms& problem) const {
    const int64_t missing = problem.max_detections - detected();
    const int64_t at_this_rate = missing * (queue_.taken() + 1) / (detected() + 1);
    return min(max(at_this_rate, queue_.taken() - detected()), queue_.remaining());
  }

  // The detections so far go first, and so are kept again. A batch is at least as long as they are,
  // which keeps that repeated work linear.
  void suppress_batch(const MulticlassNms& problem, int image) {
    const int64_t longest = max(problem.max_detections, tuning::kBatchMaxCandidates);
    const int64_t wanted = clamp(forecast(problem) * 5 / 4, detected() + 1, longest);
    std::vector<uint32_t> batch = detections_;
    for (int64_t i = 0; i < wanted && queue_.has_next(); ++i) batch.push_back(queue_.pop());

    const auto count = static_cast<int>(batch.size());
    const int64_t fields = field_count(problem.format);
    std::vector<typename Geometry::Scalar> boxes(count * fields);
    std::vector<int> labels(count);
    for (int i = 0; i < count; ++i) {
      problem.for_each_field<Geometry>(
          image, batch[i], [&](int field, auto value) { boxes[i * fields + field] = value; });
      labels[i] = problem.label_of(batch[i]);
    }
    std::vector<int64_t> kept(min(count, problem.max_detections));
    constexpr float kTie = 0;  // so boxes rank by their place in the batch
    const Nms nms = {
        {boxes.data(), fields, 1, count, problem.in_float64() ? DType::kFloat64 : DType::kFloat32},
        {&kTie, 0, 0, count, DType::kFloat32},
        problem.class_agnostic ? View2d{} : View2d{labels.data(), 1, 0, count, DType::kInt32},
        problem.rule,
        static_cast<int>(kept.size()),
        Geometry::kRotated ? problem.format : BoxFormat::kXyxy,
        kept.data()};
    detections_.resize(solve(nms));
    for (int i = 0; i < detected(); ++i) detections_[i] = batch[kept[i]];
  }

  CandidateQueue<S> queue_;
  std::vector<BoxList<Geometry>> kept_;  // for each group
  std::vector<uint32_t> detections_;
};

template <typename Geometry, typename S>
void detect(const MulticlassNms& problem) {
  const int64_t scores = int64_t{problem.images} * problem.rows * problem.classes;
  const int per_task = scores < tuning::kParallelMinScores ? problem.images : 1;
  for_each_task<ImageNms<Geometry, S>>(
      problem.images / per_task, [&](int64_t task, ImageNms<Geometry, S>& nms) {
        const int first = static_cast<int>(task) * per_task;
        for (int image = first; image < first + per_task; ++image) {
          int count = 0;
          for (const uint32_t index : nms.run(problem, image))
            problem.write<Geometry>(image, count++, index);
          problem.found.counts[image] = count;
          for (int place = count; place < problem.max_detections; ++place)
            problem.pad<Geometry>(image, place);
        }
      });
}

}  // namespace

void solve(const MulticlassNms& problem) {
  visit_floating(problem.scores.dtype, [&](auto score) {
    visit_geometry(problem.format, problem.in_float64(),
                   [&](auto geometry) { detect<decltype(geometry), decltype(score)>(problem); });
  });
}

}  // namespace detection_ops::cpu
