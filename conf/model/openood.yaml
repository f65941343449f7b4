# OpenOOD's network for protocol.dataset. Other data gets a ResNet-18 that suits its image size.
name: openood
backbone: ${by_dataset:{cifar10:small_resnet,cifar100:small_resnet,imagenet200:resnet,imagenet1k:resnet},${by_image_size:64,small_resnet,resnet}}
depth: ${by_dataset:{imagenet1k:50},18}
torchvision_weights: ${by_dataset:{imagenet1k:IMAGENET1K_V1},null}  # A checkpoint replaces them.
mean: null  # null is ImageNet's. A published recipe sets its own.
std: null
feature_dim: null
weights: ${pretrained_with_checkpoint_or:${by_dataset:{imagenet1k:pretrained},scratch}}
checkpoint: null
checkpoint_prefix: null
# protocol=openood checks that its labels number the classes in sorted order.
class_map: ${by_value:${.weights},{pretrained:${by_value:${protocol.name},{openood:${by_dataset:{imagenet1k:imagenet},sorted}},null}},null}
