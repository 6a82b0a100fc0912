AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  What hybrid nodes need in AWS beside their EKS cluster: a role for those that join by SSM and, if you
  give a CA, a role, a trust anchor and a profile for those that join by IAM Roles Anywhere.

Parameters:
  ClusterName:
    Type: String
  CaCertificate:
    Type: String
    Default: ""
    Description: The PEM of the CA that signs the nodes' certificates. Leave it empty if all nodes join by SSM.

Conditions:
  HasCa: !Not [!Equals [!Ref CaCertificate, ""]]

Resources:
  NodePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: eks:DescribeCluster
            Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - Effect: Allow
            Action: ssm:DescribeInstanceInformation
            Resource: "*"
  SsmRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ssm.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      ManagedPolicyArns:
        - !Ref NodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonSSMManagedInstanceCore
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
  TrustAnchor:
    Condition: HasCa
    Type: AWS::RolesAnywhere::TrustAnchor
    Properties:
      Name: !Ref AWS::StackName
      Enabled: true
      Source:
        SourceType: CERTIFICATE_BUNDLE
        SourceData: {X509CertificateData: !Ref CaCertificate}
  CertificateRole:
    Condition: HasCa
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: rolesanywhere.amazonaws.com}
            Action: [sts:TagSession, sts:SetSourceIdentity]
            Condition:
              ArnEquals: {aws:SourceArn: !GetAtt TrustAnchor.TrustAnchorArn}
          # A certificate may act only as the node that it names.
          - Effect: Allow
            Principal: {Service: rolesanywhere.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              ArnEquals: {aws:SourceArn: !GetAtt TrustAnchor.TrustAnchorArn}
              StringEquals: {sts:RoleSessionName: "${aws:PrincipalTag/x509Subject/CN}"}
      ManagedPolicyArns:
        - !Ref NodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
  Profile:
    Condition: HasCa
    Type: AWS::RolesAnywhere::Profile
    Properties:
      Name: !Ref AWS::StackName
      Enabled: true
      AcceptRoleSessionName: true
      RoleArns: [!GetAtt CertificateRole.Arn]
  SsmAccess:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt SsmRole.Arn
      Type: HYBRID_LINUX
  CertificateAccess:
    Condition: HasCa
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt CertificateRole.Arn
      Type: HYBRID_LINUX

Outputs:
  SsmRole:
    Value: !Ref SsmRole
  TrustAnchorArn:
    Condition: HasCa
    Value: !GetAtt TrustAnchor.TrustAnchorArn
  ProfileArn:
    Condition: HasCa
    Value: !GetAtt Profile.ProfileArn
  RoleArn:
    Condition: HasCa
    Value: !GetAtt CertificateRole.Arn
