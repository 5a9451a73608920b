# The default model, cocg: COCG's head on the general model's backbone, with OWL-ViT as its detector.
# docs/models.md has the recipe that trains it.
_BASE_: general_siglip.yaml
MODEL:
  # The input is four times as large as general's, for the detector. SigLIP sees it as before.
  VIT:
    SHRINK: 4
  ANCHOR_GENERATOR:
    SIZES: [[64, 128, 256, 512, 832]]
  PROPOSAL_GENERATOR:
    MIN_SIZE: 16
  RPN:
    POST_NMS_TOPK_TRAIN: 100
    POST_NMS_TOPK_TEST: 60
  ROI_HEADS:
    NMS_THRESH_TEST: 0.5
  DENSECAP:
    BOX_FROM: twin
    SOURCE_WEIGHTS: []
    SIZE_EXPONENT: 0.15
    END_PENALTY: 0.0
    CONTEXT:
      SOURCE: ObjectLSTMContext
      ENTRY: guidance
      NUM_OBJECTS: 24
    DETECTOR:
      NAME: google/owlvit-base-patch32
      REVISION: cbc355fb364588351c5d51c7f74465e8e7ec6f72
      OPEN_VOCABULARY: True
      BFLOAT16: True
      PROPOSALS: 100
    DECODER:
      NAME: GroundedDecoder
      ZERO_SHOT_WEIGHT: 0.65
      MENTION_BONUS: 0.4
      COLOUR_THRESH: 0.55
      VERB_THRESH: 0.45
      WITHOUT_COLOUR: [building, ceiling, counter, floor, food, ground, pizza, road, runway,
                       sidewalk, table, train tracks]
      PRESUMING: [boy, girl, guy, lady, man, woman]
      ROLES: [baseball player, skateboarder, skier, snowboarder, soccer player, surfer,
              tennis player]
      HUMAN_PARTS: [arm, finger, hand]
      SUPPORTS: [beach, bed, bench, bicycle, boat, bus, cell phone, chair, couch, elephant, field,
                 floor, grass, ground, horse, motorcycle, path, phone, ramp, road, rock, sand,
                 sidewalk, skateboard, skis, snow, snowboard, stairs, surfboard, tennis court, wave]
      HAND_HELD: [apple, banana, baseball bat, bat, book, bottle, bouquet, camera, cell phone,
                  controller, cup, donut, fork, frisbee, guitar, hot dog, knife, microphone, phone,
                  racket, remote, sandwich, scissors, spoon, teddy bear, tennis racket, toothbrush,
                  umbrella, wine glass]
      LEAST_HUE: 0.1
      NEEDS:
        - [baseball, "baseball bat, baseball glove, bat"]
        - [basketball, basketball]
        - [football, "football, soccer ball"]
        - [frisbee, frisbee]
        - [game, "controller, remote"]
        - [playing, "baseball bat, baseball glove, bat, controller, frisbee, racket, remote,
                     sports ball, tennis racket"]
        - [skateboarding, skateboard]
        - [skiing, "ski pole, skis"]
        - [snowboarding, snowboard]
        - [soccer, "football, soccer ball"]
        - [surfing, "surfboard, wave"]
        - [tennis, "racket, tennis racket"]
        - [video, "controller, remote"]
        - [volleyball, volleyball]
      SHORT_NAMES: [[dining table, table], [sports ball, ball], [potted plant, plant]]
    NAMING:
      NAME_SUBJECT: True
INPUT:
  MIN_SIZE_TRAIN: (896,)
  MAX_SIZE_TRAIN: 1024
  MIN_SIZE_TEST: 896
  MAX_SIZE_TEST: 1024
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.001
  MAX_ITER: 700
  CHECKPOINT_PERIOD: 175
TEST:
  SHOWN:
    SCORE_THRESH: 0.25
    SAME_PLACE: 0.5
    NESTED: 0.6
    NESTED_SCORE: 0.9
    ALIKE: 0.5
    MOST_OF_A_KIND: 8
    # Stuff, which comes in pieces, and the parts of a body that come in pairs.
    ONE_OF_A_KIND: [beach, ceiling, dirt, field, floor, grandstand, grass, ground, road, sand,
                    sidewalk, sky, snow, tennis court, wall, water, wave,
                    arm, ear, eye, finger, foot, hand, leg, paw, sock]
    UNIQUE_CAPTIONS: False
OUTPUT_DIR: output/cocg_siglip
