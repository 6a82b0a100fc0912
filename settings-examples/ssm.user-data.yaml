# SSM is the default, so this user-data may also be left out.
iamra: false
