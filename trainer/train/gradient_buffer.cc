#include "trainer/train/gradient_buffer.h"
#include <utility>
#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/ops/embedding.h"
#include "trainer/train/sparse_exchange.h"

namespace lockstep::job {

/// (order, gradient) -> nothing
struct HandOver::Cut {
  int64_t parameter = 0;
  bool ends_bucket = false;
  HandOver* owner = nullptr;

  static constexpr OpInfo info{.name = "hand_over", .overwritten_inputs = {0}, .capturable = false};
  static constexpr auto attributes = std::tuple{AttributeField{"parameter", &Cut::parameter},
                                                AttributeField{"ends_bucket", &Cut::ends_bucket}};

  Specs infer(const Specs& /*in*/) const { return {}; }
  void cuda(const KernelArgs& k) const { cpu(k); }
  void cpu(const KernelArgs& k) const {
    if (!owner->receiver_) return;
    owner->arrived_.parameters.push_back(parameter);
    owner->arrived_.values.push_back(k.in[1]);
    if (ends_bucket) owner->receiver_(std::exchange(owner->arrived_, {}));
  }
};

HandOver::HandOver(Device device) : order_(Tensor::zeros(Spec::dense({}, device))) {
  order_.set_name("hand_over.order");
}

void HandOver::add(int64_t parameter, const Tensor& gradient) {
  planned_.parameters.push_back(parameter);
  planned_.values.push_back(gradient);
  size_t bytes = 0;
  for (const Tensor& value : planned_.values) bytes += value.spec().capacity_bytes();
  if (bytes >= kBucketBytes) end_bucket();
}

void HandOver::finish(const Tensor& loss) {
  add(Bucket::kLoss, loss);
  end_bucket();
}

void HandOver::end_bucket() {
  const Bucket bucket = std::exchange(planned_, {});
  for (size_t i = 0; i < bucket.values.size(); ++i) {
    apply(Cut{bucket.parameters[i], i + 1 == bucket.values.size(), this},
          {order_, bucket.values[i]});
  }
}

Tensors HandOver::run(const std::function<Tensors()>& program,
                      std::function<void(const Bucket&)> receiver) {
  receiver_ = std::move(receiver);
  try {
    Tensors outputs = program();
    receiver_ = nullptr;
    return outputs;
  } catch (...) {
    receiver_ = nullptr;
    planned_ = arrived_ = {};
    throw;
  }
}

namespace {

/// A replay reuses the count as well as the memory, so both are copied. On a GPU the whole
/// capacity is, since reading the count would wait for the piece to finish.
SparseRows snapshot(const SparseRows& rows) {
  Spec ids = rows.ids.spec();
  const int64_t kept = ids.device == Device::kCpu ? ids.rows.count() : ids.rows.capacity();
  ids.rows = Extent::up_to(ladder_capacity(kept), ids.device);
  ids.rows.copy_count_from(rows.ids.spec().rows);
  const auto copy = [kept](const Tensor& from, const Spec& spec) {
    Tensor to = Tensor::uninitialized(spec);
    copy_bytes(spec.device, to.memory().get(), from.memory().get(), kept * spec.row_bytes());
    return to;
  };
  return {copy(rows.ids, ids), copy(rows.values, ids.with_rows_of(rows.values.spec().row_shape))};
}

/// In a packed buffer, each tensor starts on an aligned address.
int64_t padded_size(const Spec& spec) {
  constexpr auto kUnit = static_cast<int64_t>(kMemoryAlignment / sizeof(float));
  return (spec.rows.count() * spec.width() + kUnit - 1) / kUnit * kUnit;
}

Tensor pack(const Tensors& tensors) {
  int64_t total = 0;
  for (const Tensor& tensor : tensors) total += padded_size(tensor.spec());
  Tensor buffer = Tensor::uninitialized(Spec::dense({total}, tensors.front().device()));
  std::byte* place = buffer.bytes().data();
  for (const Tensor& tensor : tensors) {
    const std::span<std::byte> bytes = tensor.bytes();
    const size_t room = padded_size(tensor.spec()) * sizeof(float);
    copy_bytes(buffer.device(), place, bytes.data(), bytes.size());
    if (room > bytes.size()) zero_bytes(buffer.device(), place + bytes.size(), room - bytes.size());
    place += room;
  }
  return buffer;
}

}  // namespace

Tensors LossAndGradients::flatten() const {
  Tensors tensors = {loss};
  for (const Gradient& gradient : gradients) {
    if (gradient.sparse.empty()) tensors.push_back(gradient.dense);
    for (const SparseRows& rows : gradient.sparse)
      tensors.insert(tensors.end(), {rows.ids, rows.values});
  }
  return tensors;
}

LossAndGradients LossAndGradients::unflatten(std::span<const Tensor> tensors) {
  LossAndGradients result{tensors[0]};
  for (size_t i = 1; i < tensors.size(); ++i) {
    if (tensors[i].dtype() == DType::kI32) continue;
    const bool is_sparse = tensors[i - 1].dtype() == DType::kI32;
    result.gradients.push_back(is_sparse ? Gradient(SparseRows{tensors[i - 1], tensors[i]})
                                         : tensors[i]);
  }
  return result;
}

GradientSum::GradientSum(int64_t lanes, Group& group, comm::Communicator* communicator)
    : pieces_(lanes > 0 ? lanes : group.size()),
      mine_(share_of(pieces_, group.rank(), group.size())),
      piece_(mine_.begin) {
  if (group.size() > 1) exchange_.emplace(group, *communicator, lanes);
}

void GradientSum::add_bucket(const Bucket& bucket) {
  if (next_bucket_ == buckets_.size())
    buckets_.push_back({bucket.parameters, specs_of(bucket.values)});
  Tensors& sums = buckets_[next_bucket_++].sums;
  // The new leaf completes the subtrees that end with it, from the smallest up.
  const size_t subtrees = subtrees_within({mine_.begin, piece_ + 1}, pieces_).size();
  Tensor sum = pack(bucket.values);
  for (; sums.size() >= subtrees; sums.pop_back()) sum = add(sums.back(), sum);
  sums.push_back(sum);
  if (exchange_ && is_last_piece()) sums = {exchange_->start_sum(sums)};
}

void GradientSum::end_piece(const LossAndGradients& piece) {
  for (size_t table = 0; const Gradient& gradient : piece.gradients) {
    if (gradient.sparse.empty()) continue;
    if (tables_.size() == table) tables_.emplace_back();
    tables_[table++].push_back(is_last_piece() ? gradient.sparse.front()
                                               : snapshot(gradient.sparse.front()));
  }
  if (is_last_piece()) last_piece_ = piece;
  next_bucket_ = 0;
  ++piece_;
}

LossAndGradients GradientSum::total() {
  LossAndGradients total = std::move(last_piece_);
  if (pieces_ == 1) return total;
  if (exchange_) {
    const ProfileSpan span("sum over ranks");
    exchange_->start_gathering(tables_);
    exchange_->finish();
  }
  for (const BucketSum& bucket : buckets_) {
    int64_t offset = 0;
    for (size_t i = 0; const int64_t parameter : bucket.parameters) {
      const Spec& spec = bucket.specs[i++];
      (parameter == Bucket::kLoss ? total.loss : total.gradients[parameter].dense) =
          view_into(bucket.sums.front(), offset, spec);
      offset += padded_size(spec);
    }
  }
  for (auto table = tables_.begin(); Gradient & gradient : total.gradients) {
    if (!gradient.sparse.empty()) gradient = sum_by_id(*table++);
  }
  return total;
}

}  // namespace lockstep::job
