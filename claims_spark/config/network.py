"""The `prediction.network` section."""

from typing import Literal

from pydantic import Field, PositiveInt

from claims_spark.config.base import ConfigSection, OneOrMany


class NetworkConfig(ConfigSection):
    #: The encoder's widths.
    hidden: OneOrMany[PositiveInt] = Field([256, 32], min_length=1)
    #: The width between the encoder and the decoder.
    bottleneck: int = Field(20, ge=1)
    #: The decoder's widths.
    decoder: OneOrMany[PositiveInt] = [64]
    #: The activation of the hidden layers.
    activation: Literal["relu", "selu"] = "relu"
    #: The dropout rate after the first layer. The default is 0.5, or 0.3 to identify a disease from over 50,000
    #: training patients.
    dropout: float | None = Field(None, ge=0, lt=1)
    #: The dropout rate of the code inputs, in a forecast.
    input_dropout: float = Field(0.15, ge=0, lt=1)
    #: The L1 penalty on the first layer, which is divided by the number of training patients. The default is 0.2, and
    #: rises with the size of a forecast.
    l1: float | None = Field(None, ge=0)
    #: The decoder's weight in the loss. Classification gets the rest.
    reconstruction_weight: float = Field(0.8, ge=0, lt=1)
    #: Whether to weight the cases to equal the controls.
    class_weights: bool = False
    #: Whether the first layer also feeds the prediction.
    shortcut: bool = True
    #: The number of networks whose logits are averaged.
    ensemble: int = Field(3, ge=1, le=20)
    #: Adam's learning rate. It grows with the square root of the number of ranks, up to eight.
    learning_rate: float = Field(0.004, gt=0)
    #: The rows of a batch on each rank. The default is 1,024, and rises with the size of a forecast. A small cohort
    #: gets smaller batches, and over 8,192 inputs get larger ones in proportion.
    batch_size: int | None = Field(None, ge=2)
    #: The most epochs of training.
    max_epochs: int = Field(30, ge=1)
    #: Training stops after this many epochs, and at least 100 steps, without a clearly lower validation loss.
    patience: int = Field(2, ge=1)
