name: softmax
module: softmax
scorer: msp
