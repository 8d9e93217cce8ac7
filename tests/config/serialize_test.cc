#include "config/reflection.h"

#include <google/protobuf/descriptor.pb.h>

#include "tests/support/checks.h"

namespace lockstep::config {

TEST(Serialize, GivesProtobufsOwnBytes) {
  google::protobuf::FileDescriptorProto message;
  EXPECT_EQ(serialize(message, "it", ""), "");
  message.add_dependency("word");
  EXPECT_EQ(serialize(message, "it", ""), message.SerializeAsString());
}

TEST(Serialize, RefusesAMessageOver2Gb) {
  // One part of a megabyte, listed many times, spares the memory.
  google::protobuf::DescriptorProto part;
  part.set_name(std::string(1 << 20, 'x'));
  google::protobuf::FileDescriptorProto message;
  auto& parts = *message.mutable_message_type();
  for (int i = 0; i < 2048; ++i) parts.UnsafeArenaAddAllocated(&part);
  EXPECT_EQ(error_of([&] { serialize(message, "the list", "shorten it"); }),
            "the list would take 2147500032 bytes, and the most is 2000000000; shorten it");
  while (!parts.empty()) static_cast<void>(parts.UnsafeArenaReleaseLast());
}

}  // namespace lockstep::config
